#pragma once

// Which value each leaf of each instruction holds, within one global computation.
//
// To its caller, control flow is one step whose result leaves are each an operand passed through,
// an operand updated in place, or new. That lets every computation be analysed on its own.

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

#include <span>
#include <vector>

#include "chorus/runtime/plan/plan.h"

namespace chorus::plan {

/// Stands for the value of a leaf that takes no memory.
inline constexpr int kNoValue = -1;

struct Value {
  hlo::Instruction* origin = nullptr;
  int64_t leaf = 0;
  int64_t size = 0;
  /// The value that this one updates in place, and the first of that chain (itself, if none).
  int previous = kNoValue, head = kNoValue;
  /// For a parameter, its leaf's number across all parameters.
  int64_t parameter_leaf = -1;
  bool in_root = false;
  /// The indices of the steps that read it, distinct and rising.
  absl::InlinedVector<int, 4> readers;

  bool is_parameter() const { return parameter_leaf >= 0; }
  bool is_constant() const { return origin->opcode() == hlo::Opcode::kConstant; }
};

/// How a step's results relate to its operands. A conditional lists a result in `in_place` once
/// for each branch that receives the value, and those entries are adjacent.
struct Passing {
  std::vector<hlo::LeafAlias> forwarded, in_place;
};

/// What a computation's caller asks of each leaf of its root: the number of the parameter leaf
/// whose memory it must have, or one of these. Parameter leaves that are not named are read-only.
using Contract = std::vector<int64_t>;
/// Writable memory that no parameter and no other result has.
inline constexpr int64_t kOwnMemory = -1;
inline constexpr int64_t kAnywhere = -2;

/// A step that takes over the memory of a value, and so belongs after the value's other readers.
struct Overwrite {
  int value = kNoValue;
  int writer = 0;
};

class Dataflow {
 public:
  /// Asked about each control-flow step, once the values of its operands are known.
  using PassingOf = absl::FunctionRef<Passing(const hlo::Instruction&, const Dataflow&)>;

  /// Puts the computation in post order, so that Instruction::index() counts along order().
  Dataflow(hlo::Computation& computation, const Options& options, PassingOf passing_of);

  hlo::Computation& computation() const { return *computation_; }
  const std::vector<hlo::Instruction*>& order() const { return order_; }
  const std::vector<Value>& values() const { return values_; }
  const Value& value(int id) const { return values_[id]; }
  /// One per leaf.
  std::span<const int> ValuesOf(const hlo::Instruction& instruction) const {
    return std::span(leaves_).subspan(first_leaf_[instruction.index()],
                                      instruction.shape().leaf_count());
  }
  int OperandValue(const hlo::Instruction& user, const hlo::LeafAlias& pair) const {
    return ValuesOf(*user.operand(pair.operand))[pair.operand_leaf];
  }
  std::span<const int> root_values() const { return root_values_; }
  /// By leaf number across all parameters.
  const std::vector<int>& parameter_values() const { return parameter_values_; }
  /// Leaves that take no memory are left out.
  const std::vector<hlo::LeafAlias>& InPlace(const hlo::Instruction& step) const {
    return in_place_[step.index()];
  }

  /// Whether `result` may have the memory of `operand`, a value that its step reads.
  bool MayShare(int operand, int result, const Options& options) const;
  /// The overwrites that let `contract` and the in-place steps do without copies.
  std::vector<Overwrite> Overwrites(const Contract& contract, const Options& options) const;

 private:
  void Rename(const hlo::Instruction& instruction);
  void Define(hlo::Instruction& instruction, const Passing& passing, const Options& options);

  hlo::Computation* computation_;
  std::vector<hlo::Instruction*> order_;
  std::vector<Value> values_;
  std::vector<int> leaves_, root_values_, parameter_values_;
  // By instruction index.
  std::vector<int64_t> first_leaf_;
  std::vector<std::vector<int64_t>> element_offsets_;
  std::vector<std::vector<hlo::LeafAlias>> in_place_;
};

}  // namespace chorus::plan
