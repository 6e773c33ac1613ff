#pragma once

// Hands the larger floating-point dots and convolutions to Gemm.

#include "chorus/runtime/compile/host/gemm.h"
#include "chorus/runtime/compile/host/jit.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

/// Puts each in a fusion of the kind kCustom, with the views of its operands and result that are
/// only a matter of strides, and with the arithmetic that widens compressed weights.
void OutlineContractions(hlo::Module& module, const Processor& processor);

inline bool IsContraction(const hlo::Instruction& instruction) {
  return instruction.opcode() == hlo::Opcode::kFusion &&
         instruction.attributes().fusion_kind == hlo::FusionKind::kCustom;
}

int64_t ContractionScratchBytes(const hlo::Instruction& fusion, const Processor& processor,
                                int threads);
StepPtr MakeContractionStep(const hlo::Instruction& fusion, const plan::Plan& plan,
                            const Processor& processor, int threads, Jit& jit);

}  // namespace chorus::compile
