// What the conformance suite cannot reach through messages.

#include <thread>

#include "chorus/runtime/host/host_platform.h"
#include "chorus/runtime/transfer/feed_ring.h"
#include "chorus/runtime/transfer/stager.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

TEST_CASE("two consumers take each of a ring's items once") {
  constexpr int kItems = 20'000;
  FeedRing<int> ring(3, 100);
  std::atomic<int64_t> sum = 0;
  const auto consume = [&] {
    while (ring.popped() < kItems) {
      WaitUntil(&ring, [&] { return !ring.empty() || ring.popped() == kItems; });
      sum += ring.Pop().value_or(0);
    }
  };
  {
    const std::jthread first(consume);
    const std::jthread second(consume);
    for (int item = 1; item <= kItems; ++item) {
      WaitUntil(&ring, [&] { return ring.HasRoom(item % 70); });
      ring.Push(item, item % 70);
    }
  }
  CHECK(sum == int64_t{kItems} * (kItems + 1) / 2);
  CHECK(ring.bytes() == 0);
}

TEST_CASE("a staged transfer stops between chunks when it is cancelled") {
  const std::shared_ptr<Executor> executor = Unwrap(MakeHostPlatform()->CreateExecutors(1))[0];
  const std::unique_ptr<CommandQueue> queue = Unwrap(executor->CreateQueue());
  Stager stager(std::make_shared<Allocator>(executor, MemoryKind::kPinnedHost,
                                            std::make_shared<Budget>(1000)),
                40,
                /*forced=*/true);
  std::array<char, 100> device = {};
  Cancellation cancellation;
  std::vector<int64_t> offsets;
  const absl::Status status = stager.Write({*queue, cancellation}, {device.data(), 100},
                                           [&](int64_t offset, std::span<std::byte> chunk) {
                                             std::fill(chunk.begin(), chunk.end(), std::byte{1});
                                             if (offsets.emplace_back(offset) == 20)
                                               cancellation.Cancel(absl::CancelledError("enough"));
                                           });
  REQUIRE_ERROR(status, kCancelled, "enough");
  CHECK(offsets == std::vector<int64_t>{0, 10, 20});
  CHECK((device[29] == 1 && device[30] == 0));
}

}  // namespace
}  // namespace chorus::testing
