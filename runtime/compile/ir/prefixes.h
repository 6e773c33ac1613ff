#pragma once

#include "chorus/runtime/compile/ir/fold_algebra.h"

namespace chorus::compile {

/// The arithmetic of a MatchScan, on the state that goes along a row.
///
/// A sum of prefixes cannot be taken in blocks, so it is kept in f64, and a sum of f64 also keeps
/// the errors of its additions.
class Prefixes {
 public:
  Prefixes(const hlo::Instruction& scan, Value initial);

  Values Start(int lanes) const;
  /// Joins two stretches of the row, where the scan reaches `nearer` first.
  Value Join(Value nearer, Value further) const;
  /// The state after one more element, or stretch. `is_first` says that `state` is Start().
  Values Extend(const Values& state, Value stretch, Value is_first) const;
  /// The element of the scan's result.
  Value Result(const Values& state) const;

 private:
  FoldAlgebra algebra_;
  ElementType type_;
  Value initial_;
  /// Whether the scan meets the reducer's operands from right to left, and that may matter. The
  /// initial value belongs on the far left, so it then stays out of the state.
  bool mirrored_;
};

}  // namespace chorus::compile
