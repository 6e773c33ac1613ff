#include "chorus/runtime/plan/pack.h"

#include <array>
#include <numeric>
#include <random>

#include "tests/support/status.h"

namespace chorus::plan {
namespace {

bool Meet(const Block& a, const Block& b) { return a.lower < b.upper && b.lower < a.upper; }

bool IsValid(const std::vector<Block>& blocks, const Packing& packing) {
  const int64_t* offsets = packing.offsets.data();
  const Block* all = blocks.data();
  for (size_t i = 0; i < blocks.size(); ++i) {
    const int64_t top = offsets[i] + all[i].size;
    if (offsets[i] < 0 || top > packing.height || offsets[i] % all[i].alignment != 0) return false;
    for (size_t j = 0; j < i; ++j) {
      if (Meet(all[i], all[j]) &&
          std::max(offsets[i], offsets[j]) < std::min(top, offsets[j] + all[j].size))
        return false;
    }
  }
  return true;
}

std::vector<Block> RandomBlocks(std::mt19937& random, int count, int times, int longest,
                                int largest) {
  std::vector<Block> blocks(count);
  const auto below = [&](int bound) { return static_cast<int64_t>(random() % bound); };
  for (Block& block : blocks) {
    block.lower = below(times);
    block.upper = block.lower + 1 + below(longest);
    block.size = 1 + below(largest);
  }
  return blocks;
}

// Cuts a full rectangle into `count` pieces, so that a packing with no gap exists.
std::vector<Block> Jigsaw(std::mt19937& random, size_t count) {
  std::vector<Block> blocks = {{0, 1000, 1000}};
  while (blocks.size() < count) {
    Block& cut = blocks[random() % blocks.size()];
    Block piece = cut;
    if (random() % 2 == 0 && cut.size > 1) {
      cut.size -= piece.size = 1 + static_cast<int64_t>(random() % (cut.size - 1));
    } else if (cut.upper - cut.lower > 1) {
      cut.upper = piece.lower += 1 + static_cast<int64_t>(random() % (cut.upper - cut.lower - 1));
    } else {
      continue;
    }
    blocks.push_back(piece);
  }
  return blocks;
}

// The least height over all orders of dropping the blocks.
int64_t LowestByBruteForce(const std::vector<Block>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::vector<int64_t> tops(blocks.size());
  int64_t lowest = INT64_MAX;
  do {
    for (size_t i = 0; i < order.size(); ++i) {
      tops[i] = 0;
      for (size_t j = 0; j < i; ++j) {
        if (Meet(blocks[order[i]], blocks[order[j]])) tops[i] = std::max(tops[i], tops[j]);
      }
      while (tops[i] % blocks[order[i]].alignment != 0) ++tops[i];
      tops[i] += blocks[order[i]].size;
    }
    lowest = std::min(lowest, std::ranges::max(tops));
  } while (std::ranges::next_permutation(order).found);
  return lowest;
}

TEST_CASE("nothing, empty blocks and touching lives") {
  CHECK(Pack({}).height == 0);
  const Packing packing = Pack(std::vector<Block>{{0, 5, 0}, {INT64_MIN, 2, 7}, {2, INT64_MAX, 7}});
  CHECK(packing.offsets == std::vector<int64_t>{0, 0, 0});
  CHECK(packing.height == 7);
}

TEST_CASE("packings are valid, and the same for the same work") {
  std::mt19937 random(1);
  for (const int count : {1, 10, 200, 2500}) {
    const std::vector<Block> blocks = RandomBlocks(random, count, count, 40, 1000);
    const Packing packing = Pack(blocks, {.work = 20'000'000});
    CHECK(IsValid(blocks, packing));
    CHECK(packing.height >= packing.lower_bound);
    CHECK(packing.height <= Pack(blocks, {.work = 0}).height);
    CHECK(packing.offsets == Pack(blocks, {.work = 20'000'000}).offsets);
  }
}

TEST_CASE("the search finds perfect packings that best fit misses") {
  std::mt19937 random(2);
  int missed = 0;
  for (int turn = 0; turn < 20; ++turn) {
    const std::vector<Block> blocks = Jigsaw(random, 60);
    missed += Pack(blocks, {.work = 0}).height > 1000;
    const PackBudget timed = {.seconds = 100, .threads = 2};
    const Packing packing = Pack(blocks, turn % 2 == 0 ? PackBudget() : timed);
    CHECK(IsValid(blocks, packing));
    CHECK(packing.height == 1000);
  }
  CHECK(missed >= 10);
}

TEST_CASE("small problems are solved exactly") {
  std::mt19937 random(3);
  for (int turn = 0; turn < 100; ++turn) {
    const std::vector<Block> blocks = RandomBlocks(random, 6, 5, 3, 6);
    CHECK(Pack(blocks).height == LowestByBruteForce(blocks));
  }
}

TEST_CASE("the search ends when it proves that the bound is out of reach") {
  const std::vector<Block> blocks = {{0, 3, 2}, {0, 1, 3}, {1, 4, 2}, {1, 5, 1},
                                     {3, 5, 1}, {3, 4, 1}, {4, 6, 3}, {5, 6, 2}};
  const Packing packing = Pack(blocks, {.work = INT64_MAX});
  CHECK(packing.height > packing.lower_bound);
  CHECK(packing.height == LowestByBruteForce(blocks));
}

TEST_CASE("offsets are aligned, at no more cost than they must be") {
  std::mt19937 random(4);
  const auto aligned = [&](std::vector<Block> blocks, int grain) {
    for (Block& block : blocks) block.alignment = grain * std::array{1, 1, 2, 3, 8}[random() % 5];
    return blocks;
  };
  for (int turn = 0; turn < 150; ++turn) {
    const std::vector<Block> blocks = aligned(RandomBlocks(random, 6, 4, 3, 12), 1 + turn % 4);
    const Packing packing = Pack(blocks);
    CHECK(IsValid(blocks, packing));
    CHECK(packing.height == LowestByBruteForce(blocks));
  }
  for (const int count : {200, 2500}) {
    const std::vector<Block> blocks = aligned(RandomBlocks(random, count, count, 40, 1000), 16);
    CHECK(IsValid(blocks, Pack(blocks, {.work = 20'000'000})));
  }
}

}  // namespace
}  // namespace chorus::plan
