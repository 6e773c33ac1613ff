#include "chorus/runtime/core/spare_blocks.h"

#include <algorithm>
#include <random>
#include <thread>
#include <vector>
#include "tests/support/catch.h"

namespace chorus::testing {
namespace {

constexpr int64_t kSize = SpareBlocks::kSmallest;

TEST_CASE("a freed block serves the next request of its size, and no other") {
  SpareBlocks spares;
  void* const first = spares.Allocate(kSize);
  spares.Free(first, kSize);
  void* const larger = spares.Allocate(kSize + 1);
  CHECK(spares.kept_bytes() == kSize);
  CHECK(spares.Allocate(kSize) == first);
  CHECK(spares.kept_bytes() == 0);
  spares.Free(first, kSize);
  spares.Free(larger, kSize + 1);
  spares.Clear();
  CHECK(spares.kept_bytes() == 0);
}

TEST_CASE("spare blocks stay within their capacity, and make room for a new size") {
  SpareBlocks spares;
  const int64_t size = GENERATE(as<int64_t>(), kSize, SpareBlocks::kCapacity / 4);
  std::vector<void*> blocks(40);
  for (void*& block : blocks) block = spares.Allocate(size);
  for (void* block : blocks) spares.Free(block, size);
  CHECK(spares.kept_bytes() == std::min(32 * size, SpareBlocks::kCapacity));
  spares.Free(spares.Allocate(3 * kSize), 3 * kSize);
  const int64_t before = spares.kept_bytes();
  void* const again = spares.Allocate(3 * kSize);
  CHECK(spares.kept_bytes() == before - 3 * kSize);
  spares.Free(again, 3 * kSize);
  spares.Clear();
}

TEST_CASE("threads never get the same spare block at once") {
  SpareBlocks spares;
  std::atomic<int> clashes = 0;
  const auto churn = [&](int64_t mark) {
    std::mt19937 random(mark);
    for (int i = 0; i < 20'000; ++i) {
      const int64_t size = kSize * (1 + random() % 3);
      auto* const block = static_cast<int64_t*>(spares.Allocate(size));
      volatile int64_t& last = block[size / sizeof(int64_t) - 1];
      last = mark;
      if (i % 64 == 0) std::this_thread::yield();
      clashes += last != mark ? 1 : 0;
      spares.Free(block, size);
    }
  };
  {
    const std::jthread first(churn, 1), second(churn, 2), third(churn, 3);
  }
  spares.Clear();
  CHECK(clashes == 0);
  CHECK(spares.kept_bytes() == 0);
}

}  // namespace
}  // namespace chorus::testing
