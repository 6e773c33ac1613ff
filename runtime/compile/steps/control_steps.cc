#include <algorithm>

#include "chorus/runtime/compile/steps/steps.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/loop_throttle.h"

namespace chorus::compile {
namespace {

class WhileStep final : public Step {
 public:
  WhileStep(std::string name, Steps condition, plan::Slice predicate, Steps body,
            std::optional<int64_t> trip_count)
      : Step("control", std::move(name)),
        condition_(std::move(condition)),
        predicate_(predicate),
        body_(std::move(body)),
        trip_count_(trip_count) {}

  absl::Status Run(const Frame& outer) const override {
    Frame frame = outer;
    for (frame.iteration = 0; !trip_count_ || frame.iteration < *trip_count_; ++frame.iteration) {
      if (!trip_count_) {
        CHORUS_RETURN_IF_ERROR(RunSteps(condition_, frame));
        uint8_t again = 0;
        CHORUS_RETURN_IF_ERROR(frame.Read(predicate_, &again));
        if (again == 0) break;
      }
      CHORUS_RETURN_IF_ERROR(RunSteps(body_, frame));
      // Any other loop waits for the device when it reads its predicate.
      if (trip_count_ && frame.throttle != nullptr)
        CHORUS_RETURN_IF_ERROR(frame.throttle->EndIteration(*frame.context.queue));
    }
    return absl::OkStatus();
  }

  double cycles() const override {
    return trip_count_ ? static_cast<double>(*trip_count_ + 1) * (TotalCycles(body_) + 10)
                       : kUnbounded;
  }

 private:
  Steps condition_;
  plan::Slice predicate_;
  Steps body_;
  std::optional<int64_t> trip_count_;
};

class ConditionalStep final : public Step {
 public:
  ConditionalStep(std::string name, plan::Slice selector, std::vector<Steps> branches)
      : Step("control", std::move(name)), selector_(selector), branches_(std::move(branches)) {}

  absl::Status Run(const Frame& frame) const override {
    uint32_t index = 0;
    CHORUS_RETURN_IF_ERROR(frame.Read(selector_, &index));
    if (selector_.size == 1) index = index == 0 ? 1 : 0;
    // An index out of range, negative ones included, takes the last branch.
    return RunSteps(branches_[std::min<size_t>(index, branches_.size() - 1)], frame);
  }

  double cycles() const override {
    double longest = 0;
    for (const Steps& branch : branches_) longest = std::max(longest, TotalCycles(branch));
    return longest;
  }

 private:
  plan::Slice selector_;
  std::vector<Steps> branches_;
};

}  // namespace

StepPtr MakeWhileStep(std::string name, Steps condition, plan::Slice predicate, Steps body,
                      std::optional<int64_t> trip_count) {
  return std::make_unique<WhileStep>(std::move(name), std::move(condition), predicate,
                                     std::move(body), trip_count);
}

StepPtr MakeConditionalStep(std::string name, plan::Slice selector, std::vector<Steps> branches) {
  return std::make_unique<ConditionalStep>(std::move(name), selector, std::move(branches));
}

}  // namespace chorus::compile
