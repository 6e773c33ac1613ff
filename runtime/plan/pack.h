#pragma once

// Static memory packing: offsets for blocks whose sizes and lifetimes are known.

#include <cstdint>
#include <span>
#include <vector>

namespace chorus::plan {

/// `size` bytes that are in use from time `lower` up to, but not including, `upper`.
struct Block {
  int64_t lower = 0, upper = 0, size = 0;
  /// The block's offset is a multiple of this, which is positive but need not be a power of two.
  int64_t alignment = 1;
};

/// How long to search for something lower than best fit. The search ends at the lower bound.
struct PackBudget {
  /// In units of roughly a nanosecond of one core. The same work gives the same packing anywhere.
  int64_t work = 200'000'000;
  /// More work for each block.
  int64_t work_per_block = 0;
  /// If positive, the search runs for this long instead, on up to `threads` threads.
  double seconds = 0;
  int threads = 1;
};

struct Packing {
  /// One per block. A number that divides all sizes, and all alignments above 1, divides these too.
  std::vector<int64_t> offsets;
  int64_t height = 0;
  /// The most bytes that are in use at once.
  int64_t lower_bound = 0;
};

/// Places blocks so that no two overlap in both time and space. Sizes are not negative, and
/// their sum, with the most padding that each alignment can need, is below 2^62.
Packing Pack(std::span<const Block> blocks, const PackBudget& budget = {});

}  // namespace chorus::plan
