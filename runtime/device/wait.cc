#include "chorus/runtime/device/wait.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdint>
#include <thread>
#include <utility>

namespace chorus {
namespace {

using Clock = std::chrono::steady_clock;

// A sleep and its wake-up cost tens of microseconds, so a wait polls for about that long first.
// It yields meanwhile, since the thread that it waits for may need this core.
constexpr absl::Duration kPollTime = absl::Microseconds(100);

// Polling pays only while the awaited thread gets a core soon. In a crowd, each yield runs another
// poller instead, so waiters beyond a few for each core go straight to sleep.
class PollingTurn {
 public:
  PollingTurn() : held_(pollers.fetch_add(1, std::memory_order_relaxed) < Limit()) {
    if (!held_) pollers.fetch_sub(1, std::memory_order_relaxed);
  }
  PollingTurn(const PollingTurn&) = delete;
  PollingTurn& operator=(const PollingTurn&) = delete;
  ~PollingTurn() {
    if (held_) pollers.fetch_sub(1, std::memory_order_relaxed);
  }

  bool held() const { return held_; }

 private:
  static unsigned Limit() {
    static const unsigned limit = 4 * std::max(std::thread::hardware_concurrency(), 4U);
    return limit;
  }

  // The threads that hold a turn, and for a moment those that are being refused one.
  alignas(64) static inline std::atomic<unsigned> pollers = 0;
  const bool held_;
};

// Channels share these by hash. There are enough that the threads of 1,024 replicas seldom wake
// each other. The futex is called directly because std::atomic::wait has no timeout, and loses
// wake-ups in some libstdc++ releases (GCC bug 106183).
struct Bell {
  // The futex word, which changes before every wake-up.
  std::atomic<uint32_t> rings = 0;
  // 1 if a thread may have gone to sleep since the last ring.
  std::atomic<uint32_t> sleepers = 0;
};
constexpr int kBellBits = 15;
Bell bells[1 << kBellBits];

thread_local WaitHook* current_hook = nullptr;

Bell& BellOf(const void* channel) {
  return bells[reinterpret_cast<uintptr_t>(channel) * 0x9E3779B97F4A7C15U >> (64 - kBellBits)];
}

}  // namespace

bool WaitUntil(const void* channel, absl::FunctionRef<bool()> ready, absl::Duration timeout) {
  if (ready()) return true;
  if (current_hook != nullptr) {
    if (timeout != absl::InfiniteDuration()) return current_hook->SuspendOrTimeOut(ready);
    current_hook->Suspend(ready);
    return true;
  }
  const Clock::time_point start = Clock::now();
  if (const PollingTurn turn; turn.held()) {
    const auto poll_time = absl::ToChronoNanoseconds(std::min(timeout, kPollTime));
    while (Clock::now() - start < poll_time) {
      sched_yield();
      if (ready()) return true;
    }
  }
  Bell& bell = BellOf(channel);
  while (!ready()) {
    const absl::Duration left = timeout - absl::FromChrono(Clock::now() - start);
    if (left <= absl::ZeroDuration()) return false;
    const uint32_t rings = bell.rings.load();
    bell.sleepers.exchange(1);
    if (ready()) break;
    const timespec limit = absl::ToTimespec(std::min(left, absl::Hours(24)));
    syscall(SYS_futex, &bell.rings, FUTEX_WAIT_PRIVATE, rings, &limit, nullptr, 0);
  }
  return true;
}

void WaitUntil(const void* channel, absl::FunctionRef<bool()> ready) {
  WaitUntil(channel, ready, absl::InfiniteDuration());
}

// Tells a cancellation which channel to wake, for the length of one wait.
class CancellableWait {
 public:
  CancellableWait(const Cancellation& cancellation, const void* channel)
      : cancellation_(cancellation) {
    cancellation_.channel_.store(channel);
  }
  CancellableWait(const CancellableWait&) = delete;
  CancellableWait& operator=(const CancellableWait&) = delete;
  ~CancellableWait() { cancellation_.channel_.store(nullptr); }

 private:
  const Cancellation& cancellation_;
};

bool WaitUntil(const void* channel, const Cancellation& cancellation,
               absl::FunctionRef<bool()> ready, absl::Duration timeout) {
  if (ready()) return true;
  const CancellableWait wait(cancellation, channel);
  bool held = false;
  const auto ended = [&] {
    held = ready();
    return held || cancellation.cancelled();
  };
  WaitUntil(channel, ended, timeout);
  return held;
}

absl::Status WaitUntilCancelled(const Cancellation& cancellation, absl::Duration timeout) {
  WaitUntil(&cancellation, cancellation, [] { return false; }, timeout);
  return cancellation.status();
}

void Wake(const void* channel) {
  Bell& bell = BellOf(channel);
  // Both sides modify `sleepers`, so either this sees the sleeper or the sleeper sees the change.
  if (bell.sleepers.exchange(0) == 0) return;
  bell.rings.fetch_add(1);
  syscall(SYS_futex, &bell.rings, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

WaitHook* WaitHook::Exchange(WaitHook* hook) { return std::exchange(current_hook, hook); }

}  // namespace chorus
