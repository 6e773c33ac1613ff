#pragma once

// Packing problems as CSV, with the columns id, lower, upper and size.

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
};

/// Reads a table as spreadsheets and people write it: in UTF-8 or UTF-16, with commas, semicolons,
/// tabs or bars, columns in any order and case, other columns, quotes, and title, comment, blank
/// or total rows. Errors name the line and the value.
absl::StatusOr<BlockTable> ParseBlockTable(std::string_view text);

/// The columns id, lower, upper, size and offset.
std::string FormatBlockTable(const BlockTable& table, std::span<const int64_t> offsets);

}  // namespace chorus::plan
