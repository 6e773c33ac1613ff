#pragma once

// Convolutions of 3 x 3 by Winograd's F(2 x 2, 3 x 3), which takes 16 multiplications for four
// results instead of 36. It only adds, subtracts and halves around them, so it is about as accurate
// as the direct sum. A result that is not finite is computed again directly.

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/compile/host/processor.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

class Winograd {
 public:
  /// Whether this can run the convolution in f32, and faster than Gemm.
  static bool Suits(const hlo::Instruction& convolution, const Processor& processor);

  Winograd(const hlo::Instruction& convolution, const Processor& processor, int max_threads);

  /// `a` is the input, without its padding, and `b` is the kernel.
  void Run(const ContractionOperands& operands) const;

  int64_t scratch_bytes() const;
  int threads() const { return threads_; }
  double cycles() const;
  /// The bytes of the kernel that a thread reads first.
  Stripes FirstRead(int thread) const;

 private:
  template <class V>
  class Worker;
  // Along the height or the width.
  struct Side {
    int64_t input, output, padding, tiles, kernel_stride;
  };

  Stripes StripesOf(int64_t first_input) const;

  Side height_, width_;
  int64_t inputs_, outputs_, input_stride_, output_stride_;
  int vector_bytes_, threads_;
  /// A tile is 2 x 2 results, and a panel is the output features that one GemmTiles routine spans.
  int64_t tiles_, blocks_, panel_columns_, panels_, panel_parts_;
  /// In elements, from one of the 16 transformed values to the next.
  int64_t weights_stride_, inputs_stride_, sums_stride_;
  int64_t thread_elements_;
};

}  // namespace chorus::compile
