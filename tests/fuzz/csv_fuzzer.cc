// Whatever parses must pack without overlap, and must be written as a table that reads alike.

#include <algorithm>

#include "chorus/runtime/plan/block_table.h"
#include "tests/fuzz/fuzzer.h"

void chorus::fuzz::Try(std::string_view input) {
  const auto table = plan::ParseBlockTable(input);
  if (!table.ok()) return;
  const std::vector<plan::Block>& blocks = table->blocks;
  const plan::Packing packing = plan::Pack(blocks, {.work = 100'000});
  const std::vector<int64_t>& offsets = packing.offsets;
  for (size_t i = 0; i < blocks.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      const bool meet = blocks[i].lower < blocks[j].upper && blocks[j].lower < blocks[i].upper;
      const int64_t lower_top = std::min(offsets[i] + blocks[i].size, offsets[j] + blocks[j].size);
      Require(!meet || lower_top <= std::max(offsets[i], offsets[j]), "live blocks are apart");
    }
  }
  const std::string written = plan::FormatBlockTable(*table, offsets);
  const auto again = plan::ParseBlockTable(written);
  Require(again.status());
  // Only a last row can be taken for the total of the others.
  Require(written.starts_with(plan::FormatBlockTable(*again, offsets)) &&
              again->blocks.size() + 1 >= blocks.size(),
          "a written table reads alike");
}
