#include "chorus/runtime/compile/steps/step.h"

#include <cstring>

#include "chorus/runtime/core/status.h"

namespace chorus::compile {

absl::Status Frame::Read(const plan::Slice& slice, void* to) const {
  if (pinned != nullptr) {
    CHORUS_RETURN_IF_ERROR(context.queue->CopyToHost(Memory(slice), pinned));
    CHORUS_RETURN_IF_ERROR(context.queue->Synchronize());
  }
  std::memcpy(to, pinned != nullptr ? pinned : Address(slice), slice.size);
  return absl::OkStatus();
}

absl::Status Step::RunObserved(const Frame& frame) const {
  StepObserver* observer = frame.context.observer;
  if (observer == nullptr) return Run(frame);
  observer->Begin(category_, name_);
  observer->Describe(work_);
  absl::Status status = Run(frame);
  observer->End();
  return status;
}

absl::Status RunSteps(const Steps& steps, const Frame& frame) {
  const Cancellation& cancellation = *frame.context.cancellation;
  for (const StepPtr& step : steps) {
    if (cancellation.cancelled()) break;
    CHORUS_RETURN_IF_ERROR(step->RunObserved(frame));
  }
  return cancellation.status();
}

double TotalCycles(const Steps& steps) {
  double cycles = 0;
  for (const StepPtr& step : steps) cycles += step->cycles();
  return cycles;
}

std::vector<plan::Slice> OperandSlices(const hlo::Instruction& instruction,
                                       const plan::Plan& plan) {
  std::vector<plan::Slice> slices;
  for (const hlo::Instruction* operand : instruction.operands()) {
    slices.insert(slices.end(), plan.slices(*operand).begin(), plan.slices(*operand).end());
  }
  return slices;
}

}  // namespace chorus::compile
