#pragma once

// A model of the loops that the emitter will build for a kernel, and of where in them each
// instruction is evaluated. It tells fusion what inlining costs, and a back end where lanes pay.

#include <optional>
#include <utility>
#include <vector>

#include "chorus/runtime/compile/index/operand_map.h"

namespace chorus::compile {

/// Roughly the cycles that one vector of the instruction takes, or one step of a fold.
double OperationCost(const hlo::Instruction& instruction);

/// One place in a kernel where an instruction's elements are computed.
struct Access {
  Index index;
  /// The innermost loop that the index depends on.
  int loop = 0;
  /// Whether every element is reached.
  bool covers = false;
};

class AccessModel {
 public:
  /// The loop over one dimension. Loop 0 stands for the kernel itself, and parents come first.
  struct Loop {
    const Atom* variable = nullptr;
    int parent = 0;
    /// Which loop nest, and which of its dimensions.
    int nest = -1, dim = 0;
    /// Iterations in all, and of the kernel's own loops around it, which threads can share.
    double trips = 1, shareable = 1;
  };
  enum class Role : uint8_t { kResult, kSerialResult, kFold, kStage };
  struct Nest {
    const hlo::Instruction* owner;
    Role role;
    hlo::Dims sizes;
    /// The loop around the nest.
    int parent;
  };

  AccessModel() : loops_(1) {}

  AtomPool& atoms() { return atoms_; }
  const std::vector<Loop>& loops() const { return loops_; }
  const std::vector<Nest>& nests() const { return nests_; }
  double Evaluations(const Access& access) const { return loops_[access.loop].trips; }

  /// Opens a nest of loops over `sizes`, and returns the position in it.
  Access Open(const hlo::Instruction& owner, Role role, const hlo::Dims& sizes, int parent = 0);

  struct Read {
    int operand;
    Access access;
    /// Expressions that are tested, since the element may not exist.
    Index tested;
  };
  /// What evaluating `instruction` at `access` reads. It opens a fold's loops.
  std::vector<Read> Reads(const hlo::Instruction& instruction, const Access& access);
  /// What a kernel reads whose root is `root`, which is not itself evaluated as an element if it
  /// IsStoredInPieces. Operands that are updated in place are left out.
  std::vector<Read> RootReads(const hlo::Instruction& root);

  /// If the accesses are loops over the same short row of `instruction`, the one access that would
  /// fill a buffer for them all.
  std::optional<Access> Stage(const hlo::Instruction& instruction,
                              const std::vector<Access>& accesses);

  /// Also through the values of a gather's indices.
  bool DependsOn(const Affine& x, const Atom* variable) const;

 private:
  int LoopOf(const Affine& x) const;
  int LoopOf(const Index& index) const;
  Index Starts(const hlo::Instruction& instruction, const Access& access, std::vector<Read>& reads);
  void AddRead(const hlo::Instruction& instruction, int operand, const Access& access,
               const Index& inner, std::vector<Read>& reads);

  AtomPool atoms_;
  std::vector<Loop> loops_;
  std::vector<Nest> nests_;
  struct Origin {
    int loop = 0;
    Index read_at;  // Of a variable that is read from memory.
  };
  std::map<const Atom*, Origin> origins_;
};

/// Adds `access` unless an equal one is there.
void AddAccess(std::vector<Access>& accesses, const Access& access);

/// The instructions whose values a fused computation returns, with its main one first.
std::vector<const hlo::Instruction*> Outputs(const hlo::Computation& fused);

/// Whether, as a fusion's root, the instruction is written by loops over its operands: an update
/// in place, a scatter, a concatenation or a scan.
bool IsStoredInPieces(const hlo::Instruction& root);

}  // namespace chorus::compile
