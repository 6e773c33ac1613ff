#pragma once

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Rewrites convolutions of dilated inputs, such as the gradients of strided ones, so that they do
/// not multiply the holes. Each phase of the dilation becomes a set of output features, and the
/// sets are interleaved afterwards.
void UndilateConvolutions(hlo::Module& module);

}  // namespace chorus::compile
