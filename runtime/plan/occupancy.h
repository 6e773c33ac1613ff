#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "chorus/runtime/plan/pack.h"

namespace chorus::plan {

/// Blocks whose times are renumbered from 0, as densely as keeps the same pairs overlapping.
struct Sections {
  std::vector<Block> blocks;
  int count = 0;

  /// Each block has a lifetime.
  static Sections Of(std::span<const Block> blocks);
  /// The bytes in use in each section.
  std::vector<int64_t> Loads() const;
};

/// Which addresses are taken at which times, from 0 up to `times`.
///
/// It is a segment tree over time whose nodes hold merged address ranges, so a dense packing is
/// searched in time that follows its gaps and not its blocks.
class Occupancy {
 public:
  enum class Fit : uint8_t { kLowest, kTightest, kOnTop };

  /// Find() may be asked only about the lifetimes of `blocks`.
  Occupancy(std::span<const Block> blocks, int times);

  /// The first aligned offset in a gap that holds `block` throughout its life, or else above all
  /// that is in its way. Nothing below `from` is considered.
  int64_t Find(const Block& block, Fit fit, int64_t from = 0);
  void Take(const Block& block, int64_t offset);
  /// Frees everything.
  void Clear();
  /// In the units of PackBudget::work, since construction.
  int64_t work() const { return work_; }

 private:
  struct Range {
    int64_t start, end;
  };
  struct Node {
    /// Taken throughout the node's times, as far as no ancestor says so; and at any of them.
    std::vector<Range> always, ever;
  };
  struct Cursor {
    const Range *at, *end;
  };

  void Add(std::vector<Range>& ranges, Range range);
  template <class Whole, class Partial>
  void ForEachNode(const Block& block, Whole whole, Partial partial);

  int leaves_;
  std::vector<Node> nodes_;
  // Whether a node is part of any lifetime that Find() is asked about, or that is taken.
  std::vector<bool> asked_, taken_;
  // The work to reach a node, which grows as the tree outgrows the caches.
  int64_t node_work_;
  std::vector<Cursor> cursors_;
  int64_t work_ = 0;
};

}  // namespace chorus::plan
