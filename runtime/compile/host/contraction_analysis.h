#pragma once

#include <optional>

#include "chorus/runtime/compile/host/gemm.h"
#include "chorus/runtime/compile/index/operand_map.h"

namespace chorus::compile {

/// A dot or an unpadded convolution, in terms of one variable for each of its loops.
class ContractionLoops {
 public:
  /// `transpose` is null, or a transpose of `product` whose layout the result gets.
  ContractionLoops(AtomPool& atoms, const hlo::Instruction& product,
                   const hlo::Instruction* transpose);

  /// Which operand is Gemm's `b`: the one that varies along the result's last dimension.
  int column_operand() const { return column_operand_; }
  /// The element that an operand contributes.
  const Index& index(int operand) const { return indices_[operand]; }

  /// The variables of each kind, outermost first.
  struct Variables {
    std::vector<const Atom*> batch, rows, columns, depth;
  };
  const Variables& variables() const { return variables_; }

  struct Source {
    const hlo::Instruction* array;
    Affine offset;
  };
  /// Follows views from an operand to the last array that it reads with plain strides.
  Source SourceOf(int operand) const;

  Contraction Describe(const Affine& a, const Affine& b) const;

 private:
  AtomPool& atoms_;
  const hlo::Instruction& product_;
  Index indices_[2];
  Affine result_;
  int column_operand_ = 1;
  Variables variables_;
};

}  // namespace chorus::compile
