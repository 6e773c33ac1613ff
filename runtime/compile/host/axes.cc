#include "chorus/runtime/compile/host/axes.h"

#include <algorithm>

namespace chorus::compile {

int64_t Size(const Axes& axes) {
  int64_t size = 1;
  for (const Axis& axis : axes) size *= axis.size;
  return size;
}

void MergeNeighbours(Axes& axes) {
  Axes merged;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!merged.empty() && merged.back().a == axis.a * axis.size &&
        merged.back().b == axis.b * axis.size && merged.back().c == axis.c * axis.size) {
      merged.back() = {merged.back().size * axis.size, axis.a, axis.b, axis.c};
    } else {
      merged.push_back(axis);
    }
  }
  axes = merged.empty() ? Axes(1) : merged;
}

int64_t SingleStride(Axes axes, int64_t Axis::* stride) {
  for (Axis& axis : axes) axis = {axis.size, axis.*stride};
  MergeNeighbours(axes);
  return axes.size() == 1 ? axes[0].a : 0;
}

int64_t OffsetOf(std::span<const Axis> axes, int64_t Axis::* stride, int64_t position) {
  int64_t offset = 0;
  for (size_t d = axes.size(); d-- > 1; position /= axes[d].size) {
    offset += position % axes[d].size * axes[d].*stride;
  }
  return axes.empty() ? 0 : offset + position * axes[0].*stride;
}

void FillOffsets(std::span<const Axis> axes, int64_t Axis::* stride, int64_t first, int64_t count,
                 int64_t* offsets) {
  const int64_t size = axes.back().size, step = axes.back().*stride;
  int64_t outer = first < size ? 0 : first / size, inner = first - outer * size;
  for (int64_t* end = offsets + count; offsets != end; ++outer, inner = 0) {
    int64_t offset = OffsetOf(axes.first(axes.size() - 1), stride, outer) + inner * step;
    for (int64_t* stop = std::min(end, offsets + size - inner); offsets != stop; offset += step) {
      *offsets++ = offset;
    }
  }
}

}  // namespace chorus::compile
