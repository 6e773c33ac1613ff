#pragma once

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/ir/builder.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Defines the SkinnyFunction of a contraction's fusion. It takes the units and panels of its
/// SkinnyTiling, and meanwhile prefetches as many bytes from `ahead` on as those units have. With
/// lanes along the depth, `sums` is `c`. Otherwise it is padded rows, to which the function adds.
void DefineSkinnyKernel(Builder& builder, const std::string& name, const hlo::Instruction& fusion,
                        const Processor& processor);

}  // namespace chorus::compile
