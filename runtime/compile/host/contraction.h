#pragma once

// Matrix products over arrays with any strides. Rows, columns, depth and batch may each span
// several axes, which covers every dot, with transposes folded in, and every unpadded convolution.

#include <cstddef>
#include <cstdint>

#include "chorus/runtime/compile/host/axes.h"
#include "chorus/runtime/compile/host/prefetch.h"

namespace chorus::compile {

/// c[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, depth, column]
struct Contraction {
  Axes batch, rows, columns, depth;
  int64_t a_offset = 0, b_offset = 0;
  /// 4 for f32, and 8 for f64.
  int element_bytes = 4;
  /// Whether the elements of `b` follow each other along the depth.
  bool b_along_depth = false;
  /// If generated code computes `b`, its strides are those of the largest array that this reads,
  /// and serve only to prefetch. These are the bits of that array's elements, or 0 if there is
  /// none.
  int b_bits = 32;
  /// Whether each element of `a` and `b` is two bf16 numbers, which are neighbours in depth.
  bool pairs = false;
};

/// Generated code that fills `to` with `count` lines of `b`, of `vectors` vectors each. The lines
/// are columns if `b` runs along the depth, and otherwise steps in depth.
using ProduceFunction = void(std::byte* const* arrays, int64_t batch, int64_t first_line,
                             int64_t count, int64_t first_vector, int64_t vectors, void* to);
/// Generated code that computes `b` and multiplies by it; see skinny_kernel.h.
using SkinnyFunction = void(std::byte* const* arrays, int64_t batch, int64_t first_unit,
                            int64_t end_unit, int64_t first_panel, int64_t end_panel,
                            uintptr_t ahead, void* sums);
/// Generated code that turns a finished block of sums into results, in place. `c` is row-major, and
/// its rows are counted across the batch.
using EpilogueFunction = void(std::byte* const* arrays, int64_t first_row, int64_t rows,
                              int64_t first_vector, int64_t vectors);

struct ContractionOperands {
  const void *a = nullptr, *b = nullptr;
  void* c = nullptr;
  std::byte* scratch = nullptr;

  /// The fusion's operands.
  std::byte* const* arrays = nullptr;
  ProduceFunction* produce = nullptr;
  SkinnyFunction* skinny = nullptr;

  /// The operands and then the result of the epilogue, which is optional.
  std::byte* const* epilogue_arrays = nullptr;
  EpilogueFunction* epilogue = nullptr;
  /// An array like `c` that the epilogue reads, if there is one.
  const void* residual = nullptr;

  Lookahead next;
  /// As for RunParts, which a routine may ignore.
  bool backwards = false;
};

}  // namespace chorus::compile
