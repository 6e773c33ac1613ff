#pragma once

// Restates HLO's general convolution as one of the three that cuDNN has, with its features last.

#include <absl/functional/function_ref.h>

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// y[n, p, k] is the sum over r and c of x[n, p * stride + r * dilation - padding, c] * w[k, r, c],
/// where p and r have two or three dimensions.
struct PlainConvolution {
  /// Which of the arrays is the result. A gradient takes the other two.
  enum Direction : uint8_t { kForward, kInputGradient, kFilterGradient };

  Direction direction = kForward;
  ElementType type = ElementType::kF32;
  hlo::Dims x, w, y;
  hlo::Dims stride, dilation, padding;
  int64_t groups = 1;
  bool allows_tf32 = false;

  const hlo::Dims& result() const {
    return direction == kForward ? y : direction == kInputGradient ? x : w;
  }
  bool operator==(const PlainConvolution&) const = default;
};

/// If `convolution` has a plain form that `accept` takes, replaces it by `make_call` on the form's
/// operands, in the order x, w, y, with transposes and pads around it, and a fusion for
/// WriteRepair.
void RestateConvolution(Op convolution, bool allows_tf32,
                        absl::FunctionRef<bool(const PlainConvolution&)> accept,
                        absl::FunctionRef<Op(const PlainConvolution&, Op, Op)> make_call);

}  // namespace chorus::compile
