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
#include <utility>

namespace chorus {
namespace {

using Clock = std::chrono::steady_clock;

// A sleep and its wake-up cost tens of microseconds, so a wait polls for about that long first.
// It yields meanwhile, since the thread that it waits for may need this core.
constexpr auto kPollTime = std::chrono::microseconds(100);

// Channels share these by hash. The futex is called directly because std::atomic::wait has no
// timeout, and loses wake-ups in some libstdc++ releases (GCC bug 106183).
struct alignas(64) Bell {
  std::atomic<uint32_t> rings = 0;
  std::atomic<uint32_t> sleepers = 0;
};
constexpr int kBellBits = 8;
Bell bells[1 << kBellBits];

thread_local WaitHook* current_hook = nullptr;

Bell& BellOf(const void* channel) {
  return bells[reinterpret_cast<uintptr_t>(channel) * 0x9E3779B97F4A7C15U >> (64 - kBellBits)];
}

void Ring(Bell& bell) {
  // Both sides modify `sleepers`, so either this sees the sleeper or the sleeper sees the change.
  if (bell.sleepers.exchange(0) == 0) return;
  bell.rings.fetch_add(1);
  syscall(SYS_futex, &bell.rings, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace

bool WaitUntil(const void* channel, absl::FunctionRef<bool()> ready, absl::Duration timeout) {
  if (ready()) return true;
  if (current_hook != nullptr) {
    current_hook->Suspend(ready);
    return true;
  }
  const Clock::time_point start = Clock::now();
  Bell& bell = BellOf(channel);
  while (!ready()) {
    const Clock::duration waited = Clock::now() - start;
    const absl::Duration left = timeout - absl::FromChrono(waited);
    if (left <= absl::ZeroDuration()) return false;
    if (waited < kPollTime) {
      sched_yield();
      continue;
    }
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

void Wake(const void* channel) { Ring(BellOf(channel)); }

void WakeAll() {
  for (Bell& bell : bells) Ring(bell);
}

WaitHook* WaitHook::Exchange(WaitHook* hook) { return std::exchange(current_hook, hook); }

}  // namespace chorus
