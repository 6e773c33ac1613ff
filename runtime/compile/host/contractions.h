#pragma once

// Picks out the larger floating-point dots and convolutions, for routines of their own.

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Puts each in a fusion of the kind kCustom, with the views of its operands and result that are
/// only a matter of strides, and with the arithmetic that widens compressed weights.
void OutlineContractions(hlo::Module& module, const Processor& processor);

/// After Fuse, moves into such a fusion an elementwise kernel that is its only user, such as a bias
/// and an activation. That then runs on each block of sums while it is in the cache.
void FuseEpilogues(hlo::Module& module, const Processor& processor);

inline bool IsContraction(const hlo::Instruction& instruction) {
  return instruction.opcode() == hlo::Opcode::kFusion &&
         instruction.attributes().fusion_kind == hlo::FusionKind::kCustom;
}

}  // namespace chorus::compile
