#include "chorus/runtime/plan/skyline_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "chorus/runtime/plan/internal.h"

namespace chorus::plan {
namespace {

constexpr int64_t kNoLevel = INT64_MAX;

}  // namespace

SkylineSearch::SkylineSearch(const Sections& sections, uint64_t seed)
    : witness_(sections.count),
      choices_(sections.count + 1),
      failures_(sections.count),
      random_(seed) {
  for (const Block& block : sections.blocks) grain_ = std::gcd(grain_, block.alignment);
  Sections padded = sections;
  for (Block& block : padded.blocks) {
    const int64_t size = std::exchange(block.size, RoundUp(block.size, grain_));
    items_.push_back({.lower = static_cast<int>(block.lower),
                      .upper = static_cast<int>(block.upper),
                      .size = block.size,
                      .padding = block.size - size,
                      .alignment = block.alignment,
                      .original = static_cast<int>(items_.size())});
  }
  unplaced_bytes_ = padded.Loads();
  std::ranges::sort(items_, {},
                    [](const Item& item) { return std::pair(item.kind(), item.original); });
  smallest_ = std::ranges::min(items_, {}, &Item::size).size;
}

// Long-lived blocks go first, or in every third attempt those of the largest area.
void SkylineSearch::Prioritize() {
  const bool by_area = ++attempts_ % 3 == 0;
  for (Item& item : items_) {
    const double noise = 1 + 0.3 * static_cast<double>(random_() >> 11) * 0x1p-53;
    item.priority =
        noise * (item.upper - item.lower) * (by_area ? static_cast<double>(item.size) : 1);
  }
  for (double& failures : failures_) failures *= 0.8;
}

bool SkylineSearch::Fit(int64_t capacity, int64_t work, std::vector<int64_t>& offsets) {
  capacity_ = capacity;
  padded_capacity_ = RoundUp(capacity, grain_);
  limit_ = work_ + work;
  Prioritize();
  const bool fits = SolveEach(0, static_cast<int>(items_.size()));
  if (fits) {
    offsets.resize(items_.size());
    for (const Item& item : items_) offsets[item.original] = item.low;
  }
  Undo(0);
  return fits;
}

void SkylineSearch::Set(int64_t& field, int64_t value) {
  trail_.emplace_back(&field, field);
  field = value;
}

void SkylineSearch::Undo(size_t mark) {
  work_ += static_cast<int64_t>(trail_.size() - mark) * 3;
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

bool SkylineSearch::SolveEach(int first, int last) {
  std::vector<Stretch> stretches;
  for (int i = first; i < last; ++i) {
    const Item& item = items_[i];
    if (item.placed) continue;
    if (stretches.empty() || item.lower >= stretches.back().upper) {
      stretches.push_back({i, i, item.lower, item.upper});
    }
    stretches.back().last = i + 1;
    stretches.back().upper = std::max(stretches.back().upper, item.upper);
  }
  return std::ranges::all_of(stretches, [&](const Stretch& stretch) { return Solve(stretch); });
}

bool SkylineSearch::Solve(const Stretch& stretch) {
  while (work_ < limit_) {
    work_ += 60 + 6 * (stretch.last - stretch.first) + 3 * (stretch.upper - stretch.lower);
    const int64_t level = OpenLevel(stretch);
    if (level == kNoLevel || !HasRoom(stretch, level)) return false;
    const int chosen = Choose(TightestSection(stretch, level));
    if (level + items_[chosen].size - items_[chosen].padding > capacity_) return false;
    const size_t mark = trail_.size();
    Place(chosen, stretch);
    if (SolveEach(stretch.first, stretch.last)) return true;
    Undo(mark);
    Bar(chosen, stretch);
  }
  return false;
}

// The lowest level that some block may rest at. Sets `candidates_` to those blocks.
int64_t SkylineSearch::OpenLevel(const Stretch& stretch) {
  int64_t level = kNoLevel, lowest_barred_top = kNoLevel;
  for (int i = stretch.first; i < stretch.last; ++i) {
    const Item& item = items_[i];
    if (item.placed) continue;
    if (item.barred == item.low) {
      lowest_barred_top = std::min(lowest_barred_top, item.low + item.size);
    } else if (item.low <= level) {
      if (item.low < level) candidates_.clear();
      level = item.low;
      candidates_.push_back(i);
    }
  }
  // A barred block that fits wholly below the level could drop back, to where it has been tried.
  return lowest_barred_top <= level ? kNoLevel : level;
}

// Each section needs a block that can start low enough for the rest to fit above it. The last one
// found is remembered, and usually still serves.
bool SkylineSearch::HasRoom(const Stretch& stretch, int64_t level) {
  for (int section = stretch.lower; section < stretch.upper; ++section) {
    const int64_t highest = padded_capacity_ - unplaced_bytes_[section];
    const auto serves = [&](int index) {
      const Item& item = items_[index];
      return !item.placed && item.lower <= section && section < item.upper &&
             (item.barred == item.low ? level + smallest_ : item.low) <= highest;
    };
    int& witness = witness_[section];
    if (serves(witness)) continue;
    if (section > 0 && serves(witness = witness_[section - 1])) continue;
    witness = stretch.first;
    while (witness + 1 < stretch.last && items_[witness].lower <= section && !serves(witness))
      ++witness;
    work_ += 2 * (witness - stretch.first);
    if (serves(witness)) continue;
    failures_[section] += 1;
    return false;
  }
  return true;
}

// The section with the fewest ways to go on, for how often it has failed.
int SkylineSearch::TightestSection(const Stretch& stretch, int64_t level) {
  std::fill(choices_.begin() + stretch.lower, choices_.begin() + stretch.upper + 1, 0);
  for (const int index : candidates_) {
    ++choices_[items_[index].lower];
    --choices_[items_[index].upper];
  }
  int tightest = 0;
  double least = INFINITY;
  for (int section = stretch.lower, choices = 0; section < stretch.upper; ++section) {
    choices += choices_[section];
    if (choices == 0) continue;
    const bool may_stay_empty = padded_capacity_ - level - unplaced_bytes_[section] >= smallest_;
    const double score = (may_stay_empty ? 2 * (choices + 1) : choices) / (1 + failures_[section]);
    if (score >= least) continue;
    least = score;
    tightest = section;
  }
  return tightest;
}

// A candidate that covers `section`. One that reaches an end of the open ledge leaves no sliver.
int SkylineSearch::Choose(int section) const {
  constexpr double kFlushBonus = 10;
  int ledge_lower = 0, ledge_upper = 0;
  for (const int index : candidates_) {
    const Item& item = items_[index];
    if (item.lower >= ledge_upper && ledge_upper > section) break;
    if (item.lower >= ledge_upper) ledge_lower = item.lower;
    ledge_upper = std::max(ledge_upper, item.upper);
  }
  int chosen = 0;
  double highest = 0;
  for (const int index : candidates_) {
    const Item& item = items_[index];
    if (item.lower > section || item.upper <= section) continue;
    const double priority = item.priority * (item.lower == ledge_lower ? kFlushBonus : 1) *
                            (item.upper == ledge_upper ? kFlushBonus : 1);
    if (priority <= highest) continue;
    highest = priority;
    chosen = index;
  }
  return chosen;
}

void SkylineSearch::Place(int index, const Stretch& stretch) {
  Item& item = items_[index];
  Set(item.placed, 1);
  for (int section = item.lower; section < item.upper; ++section) {
    Set(unplaced_bytes_[section], unplaced_bytes_[section] - item.size);
  }
  const int64_t top = item.low + item.size;
  for (int i = stretch.first; i < stretch.last && items_[i].lower < item.upper; ++i) {
    Item& other = items_[i];
    if (!other.placed && other.upper > item.lower && other.low < top)
      Set(other.low, RoundUp(top, other.alignment));
  }
}

// Bars its twins too, which would only fail in the same way.
void SkylineSearch::Bar(int index, const Stretch& stretch) {
  const Item model = items_[index];
  for (const int step : {-1, 1}) {
    for (int i = index; i >= stretch.first && i < stretch.last; i += step) {
      Item& item = items_[i];
      if (item.kind() != model.kind()) break;
      Set(item.barred, model.low);
    }
  }
}

}  // namespace chorus::plan
