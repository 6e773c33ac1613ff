#pragma once

// Packing problems as CSV, with the columns id, lower, upper, size and, if wanted, alignment.

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/plan/pack.h"

namespace chorus::plan {

struct BlockTable {
  static constexpr size_t kMaxRows = 10'000'000;

  /// Row numbers, from 0, if the table has no id column.
  std::vector<std::string> ids;
  std::vector<Block> blocks;
  /// Whether the table has an alignment column.
  bool has_alignment = false;
  /// The other columns that hold something, none of which has a bearing on `blocks`.
  std::vector<std::string> unused_columns;
};

/// Reads a table as spreadsheets and people write it: in UTF-8 or UTF-16, with commas, semicolons,
/// tabs or bars, columns in any order and case, other columns, quotes, and title, comment, blank
/// or total rows. Errors name the line and the value.
///
/// An offset in every row is an earlier answer, and is not used. Offsets in only some rows would
/// fix those blocks in place, which Pack() cannot do, so they are Unimplemented.
absl::StatusOr<BlockTable> ParseBlockTable(std::string_view text);

/// The columns id, lower, upper, size, alignment if there is any, and offset. An id that a
/// spreadsheet would take for a formula gets an apostrophe before it, which ParseBlockTable()
/// drops.
std::string FormatBlockTable(const BlockTable& table, std::span<const int64_t> offsets);

}  // namespace chorus::plan
