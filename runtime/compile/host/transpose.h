#pragma once

// Large transposes that change the last dimension, done a square of vectors at a time. A generated
// loop would gather each element by itself.

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

bool IsTiledTranspose(const hlo::Instruction& instruction);
StepPtr MakeTransposeStep(const hlo::Instruction& transpose, const plan::Plan& plan,
                          const Processor& processor, int threads);

}  // namespace chorus::compile
