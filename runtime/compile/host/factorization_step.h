#pragma once

// Runs the calls of passes/factorizations.h. Threads share a batch, or else one matrix.

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

int64_t FactorizationScratchBytes(const hlo::Instruction& call, int threads);
StepPtr MakeFactorizationStep(const hlo::Instruction& call, const plan::Plan& plan,
                              const Processor& processor, int threads);

}  // namespace chorus::compile
