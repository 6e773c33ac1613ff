#include "chorus/runtime/transfer/feed_loop.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/loop_throttle.h"

namespace chorus {
namespace {

using Result = FeedLoopPlan::Result;
constexpr int64_t kNone = FeedLoopPlan::kNone;

class FeedLoop final : public Executable {
 public:
  FeedLoop(std::shared_ptr<const Executable> step, FeedLoopPlan plan)
      : step_(std::move(step)), plan_(std::move(plan)) {}

  const ProgramSignature& signature() const override { return plan_.signature; }
  const ExecutionNeeds& needs() const override { return plan_.needs; }

  absl::Status Run(const ExecutionContext& context) const override {
    const DeviceMemory scratch = context.scratch[0];
    Frame frame = {
        .current = std::vector<DeviceMemory>(plan_.fed.leaves.size() + plan_.held.leaves.size())};
    for (size_t i = 0; i < plan_.held.leaves.size(); ++i)
      frame.current[plan_.held.leaves[i]] = context.parameters[i];
    for (size_t i = 0; i < plan_.fed_slots.size(); ++i)
      frame.current[plan_.fed.leaves[i]] = plan_.fed_slots[i].In(scratch);
    for (const Result& result : plan_.results) frame.spares.push_back(result.spare.In(scratch));

    // Each item has a fence of its own anyway, so batches would save little.
    LoopThrottle throttle(/*max_batch=*/1);
    for (int64_t steps = context.first_step; steps < plan_.max_steps; ++steps) {
      CHORUS_RETURN_IF_ERROR(context.cancellation->status());
      PlaceResults(*context.feeds, frame);
      const absl::Status fed = Feed(*context.feeds, frame);
      if (absl::IsOutOfRange(fed) && !context.cancellation->cancelled()) break;
      CHORUS_RETURN_IF_ERROR(fed);
      CHORUS_RETURN_IF_ERROR(Step(context, frame));
      CHORUS_RETURN_IF_ERROR(throttle.EndIteration(*context.queue));
    }
    for (size_t i = 0; i < context.results.size(); ++i) {
      const DeviceMemory last = frame.current[plan_.held.leaves[i]];
      if (last.address != context.results[i].address)
        CHORUS_RETURN_IF_ERROR(context.queue->Copy(last, context.results[i]));
    }
    return absl::OkStatus();
  }

 private:
  // One replica's buffers. Nothing is allocated after the first step.
  struct Frame {
    std::span<DeviceMemory> Gather(const std::vector<DeviceMemory>& from,
                                   const std::vector<int64_t>& leaves) {
      item.clear();
      for (const int64_t leaf : leaves) item.push_back(from[leaf]);
      return item;
    }
    void Scatter(std::vector<DeviceMemory>& to, const std::vector<int64_t>& leaves) const {
      for (size_t i = 0; i < leaves.size(); ++i) to[leaves[i]] = item[i];
    }

    std::vector<DeviceMemory> current;  // Where each parameter leaf's value is now.
    std::vector<DeviceMemory> spares;
    std::vector<DeviceMemory> parameters;
    std::vector<DeviceMemory> results;
    std::vector<DeviceMemory> item;
  };

  DeviceMemory& HomeOf(size_t result, Frame& frame) const {
    return plan_.results[result].in_place ? frame.current[plan_.results[result].alias]
                                          : frame.spares[result];
  }

  // Chooses where the next step writes: in the outfeed's item, if that saves a copy.
  void PlaceResults(FeedPort& feeds, Frame& frame) const {
    frame.parameters = frame.current;
    frame.results.clear();
    for (size_t i = 0; i < plan_.results.size(); ++i) frame.results.push_back(HomeOf(i, frame));
    if (plan_.emitted.shapes.empty()) return;
    feeds.BeginOutfeed(outfeed_item_, frame.Gather(frame.results, plan_.emitted.leaves));
    frame.Scatter(frame.results, plan_.emitted.leaves);
    for (const int64_t i : plan_.emitted.leaves) {
      if (plan_.results[i].in_place) frame.parameters[plan_.results[i].alias] = frame.results[i];
    }
  }

  absl::Status Feed(FeedPort& feeds, Frame& frame) const {
    if (plan_.fed.shapes.empty()) return absl::OkStatus();
    CHORUS_RETURN_IF_ERROR(feeds.BorrowInfeed(
        infeed_item_, frame.Gather(frame.parameters, plan_.fed.leaves), plan_.fed_written));
    frame.Scatter(frame.parameters, plan_.fed.leaves);
    for (const int64_t i : plan_.emitted.leaves) {
      if (plan_.results[i].in_place) frame.results[i] = frame.parameters[plan_.results[i].alias];
    }
    return absl::OkStatus();
  }

  absl::Status Step(ExecutionContext context, Frame& frame) const {
    for (size_t i = 0; i < plan_.results.size(); ++i) {
      if (plan_.results[i].in_place || plan_.results[i].alias == kNone) continue;
      DeviceMemory& parameter = frame.parameters[plan_.results[i].alias];
      CHORUS_RETURN_IF_ERROR(context.queue->Copy(parameter, frame.results[i]));
      parameter = frame.results[i];
    }
    context.parameters = frame.parameters;
    context.results = frame.results;
    CHORUS_RETURN_IF_ERROR(step_->Run(context));
    if (!plan_.emitted.shapes.empty()) {
      CHORUS_RETURN_IF_ERROR(context.feeds->EndOutfeed(
          outfeed_item_, frame.Gather(frame.results, plan_.emitted.leaves)));
    }
    for (size_t i = 0; i < plan_.results.size(); ++i) {
      if (plan_.results[i].carry != kNone)
        std::swap(HomeOf(i, frame), frame.current[plan_.results[i].carry]);
    }
    return absl::OkStatus();
  }

  const std::shared_ptr<const Executable> step_;
  const FeedLoopPlan plan_;
  const Shape infeed_item_ = plan_.fed.AsItem();
  const Shape outfeed_item_ = plan_.emitted.AsItem();
};

}  // namespace

absl::StatusOr<std::shared_ptr<const Executable>> MakeFeedLoop(
    std::shared_ptr<const Executable> step, const FeedBinding& binding) {
  CHORUS_ASSIGN_OR_RETURN(FeedLoopPlan plan,
                          FeedLoopPlan::Make(step->signature(), step->needs(), binding));
  return std::make_shared<FeedLoop>(std::move(step), std::move(plan));
}

}  // namespace chorus
