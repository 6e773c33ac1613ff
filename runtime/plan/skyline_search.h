#pragma once

// An exact search for a packing within a capacity.
//
// Any packing can be dropped until each block rests on another or on zero, so it is enough to
// build from the bottom up. At the lowest open level, the search takes the section with the fewest
// ways to go on, and a block that could rest there: either it does, or it is barred from that
// level. It backtracks when the blocks left in some section no longer fit above its floor, and
// solves stretches of time on their own once no unplaced block joins them. The ideas are those of
// MiniMalloc (Moffitt, ASPLOS 2023), with restarts that learn which sections fail.

#include <cstdint>
#include <random>
#include <tuple>
#include <vector>

#include "chorus/runtime/plan/occupancy.h"

namespace chorus::plan {

class SkylineSearch {
 public:
  /// Each placement takes time in proportion to the blocks, and a level of recursion.
  static constexpr size_t kMaxBlocks = 2000;

  SkylineSearch(const Sections& sections, uint64_t seed);

  /// One attempt, in a new order, that gives up after about `work`. Sets `offsets` on success.
  bool Fit(int64_t capacity, int64_t work, std::vector<int64_t>& offsets);
  /// Whether the last attempt proved that nothing fits.
  bool exhausted() const { return work_ < limit_; }
  /// In the units of PackBudget::work, since construction.
  int64_t work() const { return work_; }

 private:
  struct Item {
    int lower, upper;
    /// With the `padding` that makes it a multiple of `grain_`.
    int64_t size;
    int64_t padding, alignment;
    /// The first aligned level above the placed blocks beneath it; its offset, once placed.
    int64_t low = 0;
    /// The level that it must not rest at.
    int64_t barred = -1;
    int64_t placed = 0;
    double priority = 0;
    int original = 0;

    /// Items that agree in this are interchangeable.
    auto kind() const { return std::tuple(lower, upper, size, padding, alignment); }
  };
  /// Items that are adjacent in `items_`, and the sections of those that are unplaced.
  struct Stretch {
    int first, last, lower, upper;
  };

  void Prioritize();
  bool SolveEach(int first, int last);
  bool Solve(const Stretch& stretch);
  int64_t OpenLevel(const Stretch& stretch);
  bool HasRoom(const Stretch& stretch, int64_t level);
  int TightestSection(const Stretch& stretch, int64_t level);
  int Choose(int section) const;
  void Place(int index, const Stretch& stretch);
  void Bar(int index, const Stretch& stretch);
  void Set(int64_t& field, int64_t value);
  void Undo(size_t mark);

  std::vector<Item> items_;  // By kind().
  // By section.
  std::vector<int64_t> unplaced_bytes_;
  std::vector<int> witness_, choices_;
  std::vector<double> failures_;

  std::vector<std::pair<int64_t*, int64_t>> trail_;
  std::vector<int> candidates_;
  std::mt19937_64 random_;
  // Divides every alignment, and so every offset. Counting sizes in whole grains shows early that
  // a section is too full.
  int64_t grain_ = 0;
  // The capacity as given, and in whole grains, since the top block's padding may lie beyond it.
  int64_t capacity_ = 0, padded_capacity_ = 0;
  int64_t smallest_ = 0, work_ = 0, limit_ = 0;
  int attempts_ = 0;
};

}  // namespace chorus::plan
