#pragma once

// HLO in memory. A module owns computations, which own instructions.
//
// Editing checks nothing; Verify() in verifier.h does. A removed instruction stays allocated as
// long as its computation, so a pass may edit while it walks a list that it took earlier. Names
// are for people and need not be unique. Const calls are safe on several threads at once.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/core/shape.h"
#include "chorus/runtime/hlo/attributes.h"
#include "chorus/runtime/hlo/opcode.h"

namespace chorus {
class Literal;
}

namespace chorus::hlo {

class Computation;
class Instruction;
class Module;

/// One appearance of an instruction as an operand.
struct Use {
  Instruction* user = nullptr;
  int operand = 0;
};

/// A place in the module's text, counted from 1. Zero if there is none.
struct Position {
  int line = 0, column = 0;
};

class Instruction {
 public:
  Instruction(const Instruction&) = delete;
  Instruction& operator=(const Instruction&) = delete;
  ~Instruction();

  /// Unique in the module and below its instruction_id_limit(), so it can index a vector.
  int id() const { return id_; }
  /// Its place in the last SetOrder(); later additions come after. It changes only with that call
  /// and with RemoveDeadInstructions().
  int index() const { return slot_; }
  Opcode opcode() const { return opcode_; }
  Computation* parent() const { return parent_; }
  bool removed() const { return removed_; }
  bool is_root() const;
  const Shape& shape() const { return shape_; }
  void set_shape(const Shape& shape) { shape_ = shape; }
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }
  /// The opcode's spelling, also for an unknown one.
  std::string_view opcode_name() const;

  const std::vector<Instruction*>& operands() const { return operands_; }
  Instruction* operand(int64_t index) const { return operands_[index]; }
  int operand_count() const { return static_cast<int>(operands_.size()); }
  void SetOperand(int64_t index, Instruction* operand);
  void SetOperands(std::vector<Instruction*> operands);
  void AppendOperand(Instruction* operand);

  /// In no particular order. Being the root is not a use.
  const std::vector<Use>& uses() const { return uses_; }
  /// The distinct users, by id.
  std::vector<Instruction*> users() const;
  /// Moves every use, other than those by `replacement` itself, and the role of root.
  void ReplaceAllUsesWith(Instruction* replacement);

  /// while: {condition, body}. conditional: the branches, or {true, false} for a predicate.
  /// select-and-scatter: {select, scatter}. Otherwise to_apply, calls or called_computations.
  const std::vector<Computation*>& callees() const { return callees_; }
  Computation* callee(int64_t index = 0) const { return callees_[index]; }
  void set_callees(std::vector<Computation*> callees) { callees_ = std::move(callees); }
  Computation* while_condition() const { return callees_[0]; }
  Computation* while_body() const { return callees_[1]; }

  const std::vector<Instruction*>& control_predecessors() const { return predecessors_; }
  const std::vector<Instruction*>& control_successors() const { return successors_; }
  void AddControlPredecessor(Instruction* predecessor);
  /// Drops this instruction's control edges, keeping the order that they gave the others.
  void DropControlEdges();

  const Attributes& attributes() const { return *attributes_; }
  /// Clones share their attributes until this is called, so do not keep the reference.
  Attributes& mutable_attributes();
  /// Takes the attributes of `other`, without a copy.
  void ShareAttributesOf(const Instruction& other) { attributes_ = other.attributes_; }
  const Dims& dimensions() const { return attributes_->dimensions; }
  int64_t parameter_number() const { return number_; }
  int64_t tuple_index() const { return number_; }
  void set_tuple_index(int64_t index) { number_ = index; }
  /// A constant's value, with row-major arrays. Null if the text abbreviated it as {...}.
  const Literal* literal() const { return literal_.get(); }

  const Metadata& metadata() const;
  void set_metadata(Metadata metadata);
  Position position() const { return position_; }
  void set_position(Position position) { position_ = position; }
  /// Takes the metadata and position of `other`, from which this was derived.
  void CopyOriginFrom(const Instruction& other);

  /// Whether this, or anything that it calls, must run even if its result is unused: feeds, rng,
  /// custom calls that say so, and unknown opcodes. Collectives are not counted.
  bool HasSideEffect() const;

 private:
  friend class Computation;
  Instruction(Computation* parent, int id, Opcode opcode, const Shape& shape);
  void Link(int index);
  void Unlink(int index);

  Computation* parent_;
  int id_;
  int slot_ = 0;  // In the parent's storage.
  Opcode opcode_;
  bool removed_ = false;
  int64_t number_ = 0;
  Shape shape_;
  std::vector<Instruction*> operands_;
  std::vector<int> use_slots_;  // For each operand, the place of this use in its uses_.
  std::vector<Use> uses_;
  std::vector<Computation*> callees_;
  std::vector<Instruction*> predecessors_, successors_;
  std::shared_ptr<Attributes> attributes_;
  std::shared_ptr<const Literal> literal_;
  std::shared_ptr<const Metadata> metadata_;
  std::string name_;
  Position position_;
};

class Computation {
 public:
  Computation(const Computation&) = delete;
  Computation& operator=(const Computation&) = delete;
  ~Computation();

  /// Unique in the module and below its computation_id_limit().
  int id() const { return id_; }
  Module* parent() const { return parent_; }
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  /// The first instruction to be added, until it is set.
  Instruction* root() const { return root_; }
  void set_root(Instruction* root) { root_ = root; }
  const std::vector<Instruction*>& parameters() const { return parameters_; }
  Instruction* parameter(int64_t number) const { return parameters_[number]; }
  int parameter_count() const { return static_cast<int>(parameters_.size()); }

  int instruction_count() const { return live_count_; }
  /// In the order of the text, followed by later additions; or as given to SetOrder.
  std::vector<Instruction*> instructions() const;
  /// Every instruction, each after its operands and control predecessors. Equal to instructions()
  /// if that is such an order.
  std::vector<Instruction*> PostOrder() const;
  /// `order` holds each instruction once.
  void SetOrder(std::span<Instruction* const> order);

  Instruction* Add(Opcode opcode, const Shape& shape, std::vector<Instruction*> operands = {});
  Instruction* Add(Opcode opcode, const Shape& shape, std::vector<Instruction*> operands,
                   Attributes attributes, std::vector<Computation*> callees = {});
  /// Takes the next number, unless one is given.
  Instruction* AddParameter(const Shape& shape, int64_t number = -1);
  Instruction* AddConstant(const Literal& value);
  Instruction* AddTuple(std::vector<Instruction*> elements);
  Instruction* AddGetTupleElement(Instruction* tuple, int64_t index);
  /// A copy of `original`, from any computation, on other operands. It has the same callees and
  /// no control edges. A parameter keeps its number.
  Instruction* AddClone(const Instruction& original, std::vector<Instruction*> operands);
  /// Clones the instructions of `callee` here, with `arguments` for its parameters, and returns
  /// what stands for its root.
  Instruction* Inline(const Computation& callee, std::span<Instruction* const> arguments);

  /// Removes an instruction that has no uses and is not the root. Removing a parameter
  /// renumbers the later ones.
  void Remove(Instruction* instruction);
  /// Moves the uses and control edges of `old` to `replacement`, and removes `old` unless it is
  /// a parameter or an operand of `replacement`, which takes its origin if it has none.
  void Replace(Instruction* old, Instruction* replacement);
  /// Removes all that neither the root nor a side effect needs, except parameters. True if any.
  bool RemoveDeadInstructions();

 private:
  friend class Module;
  Computation(Module* parent, int id, std::string name);
  Instruction* CloneFrom(const Computation& source, const std::span<Instruction* const>* arguments);
  void RegisterParameter(Instruction* parameter, int64_t number);

  Module* parent_;
  int id_;
  std::string name_;
  std::vector<std::unique_ptr<Instruction>> storage_, removed_;  // The first has gaps.
  std::vector<Instruction*> parameters_;
  Instruction* root_ = nullptr;
  int live_count_ = 0;
};

/// One leaf of an entry parameter.
struct ParameterLeaf {
  int64_t parameter = 0, leaf = 0;
  bool operator==(const ParameterLeaf&) const = default;
};

/// The attributes of the HloModule line.
struct ModuleConfig {
  std::string name;
  /// Whether each computation's instructions() is the order to run them in.
  bool is_scheduled = false;
  /// 0 if the text does not say.
  int64_t replica_count = 0, num_partitions = 0;
  /// `operand` is the number of an entry parameter.
  std::vector<LeafAlias> input_output_alias;
  std::vector<ParameterLeaf> buffer_donor;
  /// All others, such as entry_computation_layout and frontend_attributes.
  std::vector<TextAttribute> other;
};

class Module {
 public:
  explicit Module(std::string name = "module");
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  const std::string& name() const { return config_.name; }
  const ModuleConfig& config() const { return config_; }
  ModuleConfig& mutable_config() { return config_; }
  Computation* entry() const { return entry_; }
  void set_entry(Computation* entry) { entry_ = entry; }

  /// All computations, in the order of their creation.
  std::vector<Computation*> computations() const;
  /// Those that the entry reaches, each after all that it calls; the entry is last.
  std::vector<Computation*> PostOrder() const;
  int instruction_id_limit() const { return next_instruction_id_; }
  int computation_id_limit() const { return next_computation_id_; }

  Computation* AddComputation(std::string name);
  /// A copy of one of this module's computations, which calls the same callees.
  Computation* AddClone(const Computation& original);
  /// Destroys the computations that the entry does not reach. True if there were any.
  bool RemoveUnusedComputations();
  /// Turns each buffer_donor into an alias with the first unclaimed result leaf of its shape.
  /// Donors that match no result are dropped.
  void PairDonors();

  /// A copy of the entry and all that it reaches.
  std::unique_ptr<Module> Clone() const;

 private:
  friend class Computation;

  ModuleConfig config_;
  std::vector<std::unique_ptr<Computation>> computations_;
  Computation* entry_ = nullptr;
  int next_instruction_id_ = 0;
  int next_computation_id_ = 0;
};

}  // namespace chorus::hlo
