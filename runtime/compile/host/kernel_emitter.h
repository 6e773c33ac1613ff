#pragma once

#include "chorus/runtime/compile/host/kernel_plan.h"
#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

/// `arrays` are a fusion's operands and then its results. Does one part of the work.
using KernelFunction = void(std::byte* const* arrays, int64_t part, int64_t parts);

void DefineKernel(Builder& builder, const std::string& name, const KernelPlan& plan);
/// The same code in the current scope.
void EmitKernel(Builder& builder, const KernelPlan& plan, const Values& arrays, Value part,
                Value parts);

/// Reads `count` pointers from the table at `table`.
Values LoadPointers(Value table, int64_t count);

}  // namespace chorus::compile
