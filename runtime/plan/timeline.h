#pragma once

#include <deque>
#include <utility>
#include <vector>

#include "chorus/runtime/plan/calls.h"

namespace chorus::plan {

/// Every value of a module with its live range, in the times that buffers.h describes. A value
/// belongs to one computation; what passes between computations is linked.
class Timeline {
 public:
  struct Life {
    const hlo::Instruction* origin = nullptr;
    /// -1 for a step's scratch.
    int64_t leaf = 0;
    int64_t size = 0;
    int start = 0, end = 0;
    MemoryKind color = MemoryKind::kDevice;
    bool is_constant = false;
  };
  /// A computation, whose value v is lives()[first + v].
  struct Scope {
    const Dataflow& flow;
    int first = 0;

    int LifeOf(int value) const { return value == kNoValue ? kNoValue : first + value; }
  };

  Timeline(hlo::Module& module, const CallingConventions& conventions, const Options& options);

  const std::vector<const hlo::Instruction*>& steps() const { return steps_; }
  const std::vector<Life>& lives() const { return lives_; }
  /// The entry is first.
  const std::deque<Scope>& scopes() const { return scopes_; }
  /// Pairs of lives that must have the same memory.
  const std::vector<std::pair<int, int>>& links() const { return links_; }

 private:
  const Scope& Lay(hlo::Computation& computation);
  void LayCallees(const hlo::Instruction& step, const Scope& caller);
  void Link(int a, int b);
  int now() const { return static_cast<int>(steps_.size()) - 1; }

  const CallingConventions& conventions_;
  const Options& options_;
  std::vector<const hlo::Instruction*> steps_;
  std::vector<Life> lives_;
  std::deque<Scope> scopes_;
  std::vector<std::pair<int, int>> links_;
};

}  // namespace chorus::plan
