#pragma once

#include <deque>

#include "chorus/actors/pipelines/opened_feed.h"
#include "chorus/runtime/transfer/feed_loop_plan.h"

namespace chorus {

/// What the service has settled about a run over opened feeds.
struct StageRequest {
  /// The step, not the loop around it.
  std::shared_ptr<const LoadedProgram> program;
  FeedLoopPlan plan;
  FeedId input;
  FeedId output;
  ReplyWhen reply = ReplyWhen::kAccepted;
  /// Whether the answer says where it runs.
  bool placed = false;
  /// The stage is a client of its own to the tracker and the devices, so that it takes turns with
  /// its owner's other work and never waits behind it.
  ClientId client = kNoClient;
};

/// A run over opened feeds. Each step is an execution of its own, which is requested only once it
/// has its item and room for its result, so a stage that waits holds no device.
class Stage {
 public:
  /// Either feed may be null. Up to `window` steps are under way at once.
  Stage(StageRequest request, PendingRequest pending, std::shared_ptr<OpenedFeed> input,
        std::shared_ptr<OpenedFeed> output, TrackerLink& tracker, int64_t window);
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  Caller& caller() { return pending_.caller; }
  int64_t steps_under_way() const { return std::ssize(steps_); }
  bool CanStep() const;
  void BeginStep();
  /// Also stops the steps that are under way.
  void Stop(const absl::Status& cause);
  /// Passes finished steps on and looks at its feeds. Gives whether anything changed.
  bool Advance();
  /// The tracker then owes it no answer, so it may be destroyed.
  bool finished() const { return phase_ == Phase::kFinished; }

 private:
  enum class Phase : uint8_t { kStarting, kRunning, kFinished };
  struct Step {
    FeedItem item;
    OpenedFeed::Reservation slot;
    /// Whether its item is being copied to the stage's replicas.
    bool copying = false;
    bool submitted = false;
    std::optional<absl::Status> status;
    std::shared_ptr<const Handle> result;
  };

  void OnStart(absl::StatusOr<ReplyValue> answer);
  void SubmitReadySteps();
  void Retire(Step& step);
  void Fail(const absl::Status& cause);
  void Finish(const std::optional<absl::Status>& status);
  Caller OwnCaller() const;

  const StageRequest request_;
  const int64_t result_bytes_;
  PendingRequest pending_;
  const std::shared_ptr<OpenedFeed> input_;
  const std::shared_ptr<OpenedFeed> output_;
  TrackerLink& tracker_;
  const int64_t window_;

  Phase phase_ = Phase::kStarting;
  // The stage's own handles for the parameters that are not fed, and where it runs.
  Handles held_;
  // Oldest first. References to them last until they are retired.
  std::deque<Step> steps_;
  int64_t steps_begun_ = 0;
  // Not OK if its output had ended when it was requested.
  absl::Status refusal_;
  // Once it is not OK, no step begins.
  absl::Status status_;
  // Not OK once a step has failed or been stopped. The results of later ones are then dropped.
  absl::Status gap_;
  bool stopped_ = false;
};

}  // namespace chorus
