#pragma once

// Gives a dot the types and the sizes that cuBLAS needs.

#include <optional>

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// How cuBLAS would compute a dot. Sums are in f32, unless the types are f64 or integers.
struct GemmTypes {
  ElementType operands = ElementType::kF32, result = ElementType::kF32;
};

/// The types in which the dot's products are exact, or those that its `algorithm` names. Nothing if
/// cuBLAS has none. Before sm_80 it has no bf16.
std::optional<GemmTypes> GemmTypesOf(const hlo::Instruction& dot, int architecture);

/// Whether the operands of an f32 dot or convolution may be rounded to TF32.
bool AllowsTf32(const hlo::Instruction& product, bool by_default);

/// An operand of the dot, before any conversion that loses nothing.
Op BeforeWidening(const hlo::Instruction& dot, int operand);

// Each of these puts a new dot, with what it needs around it, in the place of `dot`, and returns
// the new one; or `dot` if there is nothing to do.

Op WithTypes(Op dot, const GemmTypes& types);
/// cuBLAS may add all the terms of a sum one by one, with an error in proportion to their number.
/// So a long sum is taken in equal parts, with a second dot for any terms that are left over.
Ops InParts(Op dot);
/// The sizes of the matrices become multiples of four.
Op Padded(Op dot);

}  // namespace chorus::compile
