#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "chorus/runtime/core/shape.h"

namespace chorus {

/// The distance, in elements, between neighbours along each dimension of an array.
std::vector<int64_t> Strides(const Shape& shape);

/// Copies a box of `dims` elements of `width` bytes between two arrays that do not overlap.
void StridedCopy(std::span<const int64_t> dims, int width, const std::byte* from,
                 std::span<const int64_t> from_strides, std::byte* to,
                 std::span<const int64_t> to_strides);

}  // namespace chorus
