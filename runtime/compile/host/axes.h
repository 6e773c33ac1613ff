#pragma once

// Positions in up to three strided arrays at once.

#include <cstdint>
#include <span>
#include <vector>

#include "chorus/runtime/compile/ceil_divide.h"

namespace chorus::compile {

/// A size, and each array's stride along it, in elements.
struct Axis {
  int64_t size = 1, a = 0, b = 0, c = 0;
};
/// Outermost first.
using Axes = std::vector<Axis>;

int64_t Size(const Axes& axes);
/// The stride in one array, if the axes move through that as a single axis would, and otherwise 0.
int64_t SingleStride(Axes axes, int64_t Axis::* stride);
/// Leaves the fewest axes, but at least one, that give the same offsets.
void MergeNeighbours(Axes& axes);
/// The offset, in the array whose stride is given, of a row-major position.
int64_t OffsetOf(std::span<const Axis> axes, int64_t Axis::* stride, int64_t position);
/// The same for `count` positions from `first` on.
void FillOffsets(std::span<const Axis> axes, int64_t Axis::* stride, int64_t first, int64_t count,
                 int64_t* offsets);

}  // namespace chorus::compile
