#pragma once

// Chooses a fusion's loops: which dimensions merge, which one runs across vector lanes, and which
// is shared among threads.

#include <vector>

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/index/loop_plan.h"

namespace chorus::compile {

struct KernelPlan {
  const hlo::Computation* fused = nullptr;
  LoopPlan inner;
  /// One per operand of a root that is a concatenation, and otherwise one.
  std::vector<LoopNest> results;
  /// Long kernels have several parts for each thread, so that a slow thread can be helped.
  int threads = 1, parts = 1;
  /// Estimates of the time on one thread, and of the operations in the code.
  double cycles = 0, size = 0;
  /// The parameters and results that are touched only at the element that the innermost loop is
  /// at. Such a result may have the memory of such a parameter.
  std::vector<bool> parameter_in_step, result_in_step;
};

KernelPlan PlanKernel(const hlo::Computation& fused, const Processor& processor, int threads);

}  // namespace chorus::compile
