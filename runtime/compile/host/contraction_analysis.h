#pragma once

#include <optional>

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/compile/index/operand_map.h"

namespace chorus::compile {

/// The operand with more elements, which is a skinny product's `b`.
int LargerOperand(const hlo::Instruction& product);
/// Whether the instruction is a view, or a dynamic slice whose starts a step can read.
bool IsStridedRead(const hlo::Instruction& instruction);

/// A dot or an unpadded convolution, in terms of one variable for each of its loops.
class ContractionLoops {
 public:
  /// `transpose` is null, or a transpose of `product` whose layout the result gets.
  ContractionLoops(AtomPool& atoms, const hlo::Instruction& product,
                   const hlo::Instruction* transpose, std::optional<int> column_operand = {});

  /// Which operand is `b`. By default it is the one that varies along the result's last dimension.
  int column_operand() const { return column_operand_; }

  /// Each is counted in row-major order across the variables of its kind.
  struct Position {
    Affine batch, row, column, depth;
  };
  /// The element that an operand contributes.
  Index IndexAt(int operand, const Position& position) const;
  /// The offset in the result.
  Affine ResultAt(const Position& position) const { return At(result_, position); }

  /// The variables of each kind, outermost first.
  struct Variables {
    std::vector<const Atom*> batch, rows, columns, depth;
  };
  const Variables& variables() const { return variables_; }

  /// A start of a dynamic slice, and the variable for it once it is clamped.
  struct Start {
    const hlo::Instruction* scalar;
    const Atom* variable;
  };
  struct Source {
    const hlo::Instruction* array;
    Affine offset;
    std::vector<Start> starts;
  };
  /// The operand itself, as if it were stored.
  Source Stored(int operand) const;
  /// Follows views from an operand to the last array that it reads with plain strides.
  Source SourceOf(int operand) const { return Follow(operand, false); }
  /// The same, also through elementwise operations, to their operand that is not a broadcast.
  Source StorageOf(int operand) const { return Follow(operand, true); }

  Contraction Describe(const Affine& a, const Affine& b) const;

 private:
  Affine At(Affine x, const Position& position) const;
  Source Follow(int operand, bool through_arithmetic) const;

  AtomPool& atoms_;
  const hlo::Instruction& product_;
  Index indices_[2];
  Affine result_;
  int column_operand_ = 1;
  Variables variables_;
};

}  // namespace chorus::compile
