#include "chorus/runtime/plan/pack.h"

#include <algorithm>
#include <numeric>

#include "chorus/runtime/plan/occupancy.h"

namespace chorus::plan {

Packing Pack(std::span<const Block> blocks, const PackBudget&) {
  Packing best{.offsets = std::vector<int64_t>(blocks.size())};
  std::vector<Block> real;
  std::vector<size_t> places;
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].size == 0 || blocks[i].lower >= blocks[i].upper) continue;
    real.push_back(blocks[i]);
    places.push_back(i);
  }
  if (real.empty()) return best;
  const Sections sections = Sections::Of(real);
  best.lower_bound = std::ranges::max(sections.Loads());
  std::vector<int> order(real.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int i) {
    return std::pair(real[i].size, real[i].upper - real[i].lower);
  });
  Occupancy occupancy(sections.count);
  for (const int i : order) {
    const int64_t offset = occupancy.Find(sections.blocks[i], Occupancy::Fit::kTightest);
    occupancy.Take(sections.blocks[i], offset);
    best.offsets[places[i]] = offset;
    best.height = std::max(best.height, offset + real[i].size);
  }
  return best;
}

}  // namespace chorus::plan
