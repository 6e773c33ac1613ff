#pragma once

// Restates a dot as a batch of matrix products over arrays as they lie in memory. The transposes,
// reshapes, slices and broadcasts around it become strides.

#include <array>
#include <optional>
#include <vector>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/loop_counter.h"

namespace chorus::compile {

/// c[i, j] is the sum over k of a[i, k] * b[k, j], for each position in the batch.
struct StridedGemm {
  /// Distances are in elements.
  struct Matrices {
    /// Where the first one begins, which may follow the counter of the loop around the dot.
    CounterFunction offset;
    /// Whether neighbours in memory are in one column, and not in one row. Never for c.
    bool transposed = false;
    /// From one such row or column to the next.
    int64_t leading = 0;
    hlo::Dims batch_strides;
  };

  int64_t rows = 1, columns = 1, depth = 1;
  hlo::Dims batch;
  /// a, b and c.
  std::array<Matrices, 3> matrices;
};

struct GemmForm {
  StridedGemm gemm;
  /// Which of the dot's operands is a.
  int first = 0;
  /// For each of the dot's operands, the array that is read in its place; or null if it must be
  /// copied, by AsMatrices.
  std::array<Op, 2> sources = {};
  /// The instruction whose value c is: the dot, or a user of it that only moves its elements.
  Op result = nullptr;
};

/// The dimensions of one operand of a dot, by role.
struct DotOperand {
  DotOperand(const hlo::Instruction& dot, int operand);

  int64_t Size(const hlo::Dims& group) const;

  Shape shape;
  hlo::Dims batch, free, contracting;
};

/// An operand of `dot` with three dimensions: batch, free and contracting.
Op AsMatrices(const hlo::Instruction& dot, int operand);

/// The chain of transposes and reshapes that is all that becomes of `x`, in order.
Ops ViewsAfter(Op x);

/// The form that copies the least, for a dot whose operands have one of cuBLAS's types. Only one of
/// 8-bit integers can lack a form, for want of sizes that are multiples of four.
std::optional<GemmForm> FindGemmForm(Op dot, const std::optional<LoopCounter>& counter);

}  // namespace chorus::compile
