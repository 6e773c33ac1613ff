#pragma once

// Decides how a dot or a convolution runs.

#include <string_view>

#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// The routines. A contraction's fusion names its own in the attribute `target`.
inline constexpr std::string_view kGemm = "gemm", kSkinny = "skinny", kWinograd = "winograd";

/// Empty if the instruction is no product, or is best left to a generated loop.
std::string_view ChooseRoutine(Op product, const Processor& processor);

/// Whether the operands are integers of a byte or less. Their sums are exact in floating point,
/// where they are faster.
bool MultipliesBytes(const hlo::Instruction& product);
/// The type in which a routine takes the sums: f32 or f64.
ElementType SumType(const hlo::Instruction& product);

}  // namespace chorus::compile
