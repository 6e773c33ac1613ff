#pragma once

// A while loop of small kernels as one generated function, whose state can stay in registers.

#include <functional>

#include "chorus/runtime/compile/host/jit.h"
#include "chorus/runtime/compile/host/kernel_plan.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

/// The plan of a fusion, which stays valid until the Jit has finished; null for anything else.
using KernelPlans = std::function<const KernelPlan*(const hlo::Instruction&)>;

/// Null unless the loop is suitable.
StepPtr MakeWholeLoopStep(const hlo::Instruction& loop, const plan::Plan& plan,
                          const KernelPlans& kernels, Jit& jit);

}  // namespace chorus::compile
