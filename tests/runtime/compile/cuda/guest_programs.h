#pragma once

// Programs with exact results, for the tests of graphs and of sharing a GPU.

#include <vector>

#include "chorus/runtime/core/literal.h"

namespace chorus::testing {

/// Sorts 64 floats, which takes several launches, and doubles them.
inline constexpr char kSortAndDouble[] = R"(HloModule sort_and_double
  less {
    a = f32[] parameter(0)
    b = f32[] parameter(1)
    ROOT c = pred[] compare(a, b), direction=LT
  }
  ENTRY main {
    x = f32[64] parameter(0)
    sorted = f32[64] sort(x), dimensions={0}, to_apply=less
    ROOT twice = f32[64] add(sorted, sorted)
  })";

/// 64 floats: `first`, `first + step` and so on.
inline Literal Ramp(int first, int step) {
  std::vector<float> values;
  for (int i = 0; i < 64; ++i) values.push_back(static_cast<float>(first + i * step));
  return Literal::Array<float>({64}, values);
}

/// An argument of kSortAndDouble for each round, and its result.
inline Literal Unsorted(int round) { return Ramp(round + 63, -1); }
inline Literal SortedAndDoubled(int round) { return Ramp(2 * round, 2); }

/// Large enough for cuDNN.
inline constexpr char kConvolution[] = R"(HloModule convolution
  ENTRY main {
    x = f32[4,8,8,4] parameter(0)
    w = f32[3,3,4,8] parameter(1)
    ROOT y = f32[4,6,6,8] convolution(x, w), window={size=3x3}, dim_labels=b01f_01io->b01f
  })";

/// Large enough for cuBLAS.
inline constexpr char kProduct[] = R"(HloModule product
  ENTRY main {
    x = f32[64,64] parameter(0)
    w = f32[64,64] parameter(1)
    ROOT y = f32[64,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  })";

}  // namespace chorus::testing
