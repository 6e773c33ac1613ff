#pragma once

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// The places in a table that a scatter writes, for passes that read or write them again.
struct Windows {
  /// Those of a scatter of one array.
  static Windows Of(const hlo::Instruction& scatter);

  /// A window that is out of bounds is clamped here, and skipped by the others.
  Op Read(Op table) const;
  Op Add(Op table, Op updates) const;
  Op Write(Op table, Op updates) const;
  Op Scatter(Op table, Op updates, hlo::Computation* combiner) const;

  Op indices;
  hlo::IndexingDims dims;
  hlo::Dims sizes, update_dims;
};

}  // namespace chorus::compile
