#include "chorus/runtime/core/strided_copy.h"

#include <algorithm>
#include <cstring>

namespace chorus {
namespace {

// Strides are in bytes.
struct Axis {
  int64_t size;
  int64_t from;
  int64_t to;
};

// Works in tiles, so that a transposition touches few cache lines on either side.
template <int kWidth>
void CopyPlane(const Axis& outer, const Axis& inner, const std::byte* from, std::byte* to) {
  constexpr int64_t kTile = 32;
  for (int64_t row_start = 0; row_start < outer.size; row_start += kTile) {
    for (int64_t column_start = 0; column_start < inner.size; column_start += kTile) {
      for (int64_t i = row_start; i < std::min(row_start + kTile, outer.size); ++i) {
        for (int64_t j = column_start; j < std::min(column_start + kTile, inner.size); ++j) {
          std::memcpy(to + i * outer.to + j * inner.to, from + i * outer.from + j * inner.from,
                      kWidth);
        }
      }
    }
  }
}

void Copy(std::span<const Axis> axes, int width, const std::byte* from, std::byte* to) {
  const Axis& outer = axes.front();
  const Axis& inner = axes.back();
  if (axes.size() > 2) {
    for (int64_t i = 0; i < outer.size; ++i) {
      Copy(axes.subspan(1), width, from + i * outer.from, to + i * outer.to);
    }
  } else if (inner.from == width && inner.to == width) {
    for (int64_t i = 0; i < outer.size; ++i) {
      std::memcpy(to + i * outer.to, from + i * outer.from, inner.size * width);
    }
  } else {
    const auto plane = width == 1   ? CopyPlane<1>
                       : width == 2 ? CopyPlane<2>
                       : width == 4 ? CopyPlane<4>
                       : width == 8 ? CopyPlane<8>
                                    : CopyPlane<16>;
    plane(outer, inner, from, to);
  }
}

}  // namespace

std::vector<int64_t> Strides(const Shape& shape) {
  std::vector<int64_t> strides(shape.rank());
  int64_t stride = 1;
  for (int64_t dim : shape.minor_to_major()) {
    strides[dim] = stride;
    stride *= shape.dim(dim);
  }
  return strides;
}

void StridedCopy(std::span<const int64_t> dims, int width, const std::byte* from,
                 std::span<const int64_t> from_strides, std::byte* to,
                 std::span<const int64_t> to_strides) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < dims.size(); ++i) {
    if (dims[i] == 0) return;
    if (dims[i] > 1) axes.push_back({dims[i], from_strides[i] * width, to_strides[i] * width});
  }
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.to > b.to; });
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{1, width, width});
  // The plane is spanned by the destination's fastest axis and the source's.
  const auto fastest = std::min_element(
      axes.begin(), axes.end() - 1, [](const Axis& a, const Axis& b) { return a.from < b.from; });
  std::iter_swap(fastest, axes.end() - 2);
  Copy(axes, width, from, to);
}

}  // namespace chorus
