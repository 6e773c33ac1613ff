#pragma once

#include <map>
#include <memory>

#include "chorus/actors/tracker/submission.h"
#include "chorus/runtime/transfer/feed_loop_plan.h"

namespace chorus {

/// What a program's id names: loaded code, and the arguments that Bind has given it. It turns
/// requests, which count only the parameters that are left, into executions of the code.
class BoundProgram {
 public:
  /// A RunOverFeeds, whose loop is the program of `execution`.
  struct Loop {
    Execution execution;
    FeedLoopPlan plan;
  };

  explicit BoundProgram(std::shared_ptr<const LoadedProgram> code) : code_(std::move(code)) {}

  const std::shared_ptr<const LoadedProgram>& code() const { return code_; }
  /// Without the parameters that are bound.
  const ProgramSignature& signature() const { return rest_ ? *rest_ : code_->signature; }

  /// Each may move from its request.
  absl::StatusOr<BoundProgram> With(const std::vector<NamedHandle>& arguments) const;
  absl::StatusOr<Execution> Prepare(Execute& execute) const;
  absl::StatusOr<Invocation> Prepare(Invoke& invoke) const;
  absl::StatusOr<Loop> Prepare(RunOverFeeds& run) const;

 private:
  absl::Status Expand(Execute& execute) const;
  int PositionInCode(int parameter) const { return rest_ ? unbound_[parameter] : parameter; }

  std::shared_ptr<const LoadedProgram> code_;
  // Set if any parameter is bound. Positions are those of the code's parameters.
  std::optional<ProgramSignature> rest_;
  std::map<int, Handle> bound_;
  std::vector<int> unbound_;
};

}  // namespace chorus
