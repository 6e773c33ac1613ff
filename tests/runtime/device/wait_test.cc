#include "chorus/runtime/device/wait.h"

#include <deque>
#include <thread>

#include "tests/support/status.h"

namespace chorus::testing {
namespace {

TEST_CASE("a cancellable wait says whether its condition held") {
  Cancellation cancellation;
  const auto never = [] { return false; };
  CHECK(!WaitUntil(&cancellation, cancellation, never, absl::Microseconds(1)));
  REQUIRE_OK(WaitUntilCancelled(cancellation, absl::Microseconds(1)));

  std::atomic<bool> open = false;
  const std::jthread opener([&] {
    open = true;
    Wake(&open);
  });
  CHECK(WaitUntil(&open, cancellation, [&] { return open.load(); }));

  cancellation.Cancel(absl::AbortedError("enough"));
  CHECK(WaitUntil(&open, cancellation, [] { return true; }));
  CHECK(!WaitUntil(&open, cancellation, never));
  REQUIRE_ERROR(WaitUntilCancelled(cancellation), kAborted, "enough");
}

TEST_CASE("a cancellation wakes its own waiter, and leaves the others asleep") {
  constexpr int kWaiters = 64;
  struct Waiter {
    Cancellation cancellation;
    std::atomic<int> checks = 0;
    std::jthread thread;
  };
  std::deque<Waiter> waiters(kWaiters);
  for (Waiter& waiter : waiters) {
    waiter.thread = std::jthread([&waiter] {
      WaitUntil(&waiter, waiter.cancellation, [&] { return ++waiter.checks < 0; });
    });
  }
  // A waiter checks a bounded number of times while it polls, and then only when it is woken.
  constexpr int kOtherCancellations = 20'000;
  for (int i = 0; i < kOtherCancellations; ++i) {
    Cancellation().Cancel(absl::CancelledError());
    if (i % 4 == 0) std::this_thread::yield();
  }
  for (Waiter& waiter : waiters) {
    waiter.cancellation.Cancel(absl::CancelledError());
    waiter.thread.join();
    CHECK(waiter.checks < kOtherCancellations / 10);
  }
}

TEST_CASE("of racing cancellations one wins, and each caller then sees its cause") {
  for (int round = 0; round < 200; ++round) {
    Cancellation cancellation;
    bool won[2] = {};
    absl::Status seen[2];
    const auto cancel = [&](int who) {
      won[who] = cancellation.Cancel(who == 0 ? absl::AbortedError("") : absl::DataLossError(""));
      seen[who] = cancellation.status();
    };
    {
      const std::jthread first(cancel, 0), second(cancel, 1);
      CHECK(!WaitUntilCancelled(cancellation).ok());
    }
    REQUIRE(won[0] != won[1]);
    REQUIRE(seen[0] == seen[1]);
    REQUIRE(absl::IsAborted(seen[0]) == won[0]);
  }
}

}  // namespace
}  // namespace chorus::testing
