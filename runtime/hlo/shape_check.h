#pragma once

// The verifier's rules for single instructions. Messages do not name the instruction.

#include <span>
#include <string_view>
#include <vector>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/module.h"

/// Returns InvalidArgument, with the concatenated message, unless `condition` holds.
#define CHORUS_REQUIRE(condition, ...) \
  if (!(condition)) return ::chorus::InvalidArgument(__VA_ARGS__)

namespace chorus::hlo {

/// The shapes of the instruction, its operands and its callees must be valid.
absl::Status CheckInstruction(const Instruction& instruction);

/// Each leaf appears once at most, and aliased leaves have the same size in memory.
absl::Status CheckAliases(const std::vector<LeafAlias>& aliases, const Shape& result,
                          const std::vector<Instruction*>& operands);

// The rules of each family of opcodes. The counts of operands and callees are already checked,
// and so is that operands are arrays.
absl::Status CheckElementwise(const Instruction& it);
absl::Status CheckSource(const Instruction& it);
absl::Status CheckMovement(const Instruction& it);
absl::Status CheckReduction(const Instruction& it);
absl::Status CheckLinearAlgebra(const Instruction& it);
absl::Status CheckCollective(const Instruction& it);

/// Wide enough for sums and products of two attributes.
__extension__ using Wide = __int128;

/// Whether two shapes are the same apart from layouts and from which dimensions are dynamic.
bool SameBounds(const Shape& a, const Shape& b);
absl::Status ExpectShape(std::string_view what, const Shape& actual, const Shape& expected);
inline absl::Status ExpectResult(const Instruction& it, const Shape& expected) {
  return ExpectShape("its shape", it.shape(), expected);
}
absl::Status ExpectOperand(const Instruction& it, int index, const Shape& expected);
absl::Status ExpectSignature(const Computation& callee, const std::vector<Shape>& parameters,
                             const Shape& result);
/// A callee that combines two scalars of each type of `arrays` into one of each.
absl::Status ExpectCombiner(const Computation& callee, std::span<Instruction* const> arrays);
/// `dims` are distinct and below `rank`.
absl::Status ExpectDims(std::string_view what, const Dims& dims, int64_t rank);
absl::Status ExpectOneDim(const Instruction& it, int64_t rank);
absl::Status ExpectCount(std::string_view what, size_t actual, int64_t expected);

/// An array of `dims` for each of `arrays`, of its type; a tuple unless there is just one.
Shape OneEach(std::span<Instruction* const> arrays, const Dims& dims);
Dims Concatenated(Dims first, const Dims& second);
/// The sizes of the dimensions of `shape` other than `dims`.
Dims SizesWithout(const Shape& shape, const Dims& dims);
/// `size`, or -1 if it is out of range for a dimension.
int64_t Narrow(Wide size);

}  // namespace chorus::hlo
