#pragma once

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Turns `x * 2^-k + c`, with a constant `c`, into a fused multiply-add. That takes less time, and
/// gives the same value, since the product is exact unless it is too small to affect the sum.
void FuseExactProducts(hlo::Module& module);

}  // namespace chorus::compile
