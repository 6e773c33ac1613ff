#pragma once

// A loaded program is a tree of steps. Running one allocates nothing but fences.

#include <absl/status/statusor.h>

#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/device/executable.h"
#include "chorus/runtime/device/loop_throttle.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus::compile {

/// One replica's state during one execution.
struct Frame {
  const ExecutionContext& context;
  /// The position of the replica's executor in CompileTarget::executors. Calls for one device
  /// never overlap, so a step may keep working space for each.
  int device;
  /// The address of each of the plan's allocations.
  std::byte* const* bases;
  /// 256 bytes of pinned memory, or null if the host can read device memory.
  void* pinned;
  /// Null if commands end before their calls return.
  LoopThrottle* throttle;
  /// Of the innermost loop around the step, counted from 0.
  int64_t iteration = 0;

  std::byte* Address(const plan::Slice& slice) const {
    return bases[slice.allocation] + slice.offset;
  }
  DeviceMemory Memory(const plan::Slice& slice) const { return {Address(slice), slice.size}; }
  /// Reads up to 256 bytes once the steps so far have ended.
  absl::Status Read(const plan::Slice& slice, void* to) const;
};

class Step {
 public:
  static constexpr double kUnbounded = std::numeric_limits<double>::infinity();

  /// `category` is one of StepObserver's, and outlives the step.
  Step(std::string_view category, std::string name) : category_(category), name_(std::move(name)) {}
  virtual ~Step() = default;

  /// Issues the step's work on the frame's queue.
  virtual absl::Status Run(const Frame& frame) const = 0;
  /// Run(), as the execution's observer sees it.
  absl::Status RunObserved(const Frame& frame) const;

  /// Roughly how many cycles Run() takes; unbounded if it may block or use other threads.
  virtual double cycles() const { return kUnbounded; }

  const std::string& name() const { return name_; }
  void set_work(StepWork work) { work_ = std::move(work); }

 private:
  std::string_view category_;
  std::string name_;
  StepWork work_;
};
using StepPtr = std::unique_ptr<Step>;
using Steps = std::vector<StepPtr>;

/// Runs `steps` in order, stopping at an error or on cancellation.
absl::Status RunSteps(const Steps& steps, const Frame& frame);
double TotalCycles(const Steps& steps);

/// The slices of all leaves of the instruction's operands.
std::vector<plan::Slice> OperandSlices(const hlo::Instruction& instruction, const plan::Plan& plan);

}  // namespace chorus::compile
