#pragma once

// The generated code that a matrix product calls for its blocks.

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/ir/builder.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Defines the ProduceFunction of a contraction's fusion.
void DefineProducer(Builder& builder, const std::string& name, const hlo::Instruction& fusion,
                    const Processor& processor);

/// Defines the EpilogueFunction of a fused computation, whose result has rows of `columns`.
void DefineEpilogue(Builder& builder, const std::string& name, const hlo::Computation& fused,
                    int64_t columns, const Processor& processor);

}  // namespace chorus::compile
