#pragma once

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// Rewrites an instruction that the generated kernels would do badly, or not at all.
void LowerForKernels(Op instruction);

}  // namespace chorus::compile
