#pragma once

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Corrects a convolution that ran as a matrix product, with its padding written out as zeros.
///
/// A weight that is not finite makes NaN of such a zero, in a result that does not depend on that
/// weight. Those results are computed again without the padding.
class PaddingRepair {
 public:
  /// `input` is the padded array, which is the contraction's `a` or else its `b`. The other
  /// operand's array has `weights` elements.
  PaddingRepair(Contraction contraction, bool input_is_a, const Shape& input,
                std::vector<hlo::PaddingDim> padding, int64_t weights);

  /// Where all is finite, this only reads the smaller of the weights and the results.
  void Run(const ContractionOperands& operands) const;

 private:
  template <class T>
  void RunAs(const T* a, const T* b, T* c) const;
  template <class T>
  T SumWithoutPadding(const T* a, int64_t a_start, const T* b, int64_t b_start) const;
  bool IsPadding(int64_t offset) const;

  Contraction shape_;
  /// The batch, the rows and the columns.
  Axes results_;
  bool input_is_a_;
  hlo::Dims dims_;
  std::vector<hlo::PaddingDim> padding_;
  int64_t weights_;
};

}  // namespace chorus::compile
