#pragma once

// A kernel sees its arrays as rows. One thread owns an element, and one team of threads a row.

#include <optional>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Arrays of `count * length` elements hold the rows, and arrays of `count` a value for each. A
/// kernel that reduces nothing has rows of one element.
struct RowLayout {
  int64_t count = 1, length = 1;

  int64_t elements() const { return count * length; }
  bool operator==(const RowLayout&) const = default;
};

/// The rows of a reduce over the last dimensions of one array, if a team for each is enough.
std::optional<RowLayout> ReducedRows(const hlo::Instruction& instruction);
/// The rows of a fusion whose outputs are arrays: those that it reduces, or else its elements.
RowLayout RowsOf(const hlo::Computation& fused);

/// Whether, in its fusion, each element of `array` reaches only the outputs at its own position,
/// and through reductions those of its own row. A value for a row may reach all of that row.
bool StaysInRows(const hlo::Instruction& array, const RowLayout& rows);

}  // namespace chorus::compile
