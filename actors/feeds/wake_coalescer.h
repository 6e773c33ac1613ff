#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "chorus/actors/support/reply.h"

namespace chorus {

/// Keeps a steady program from waking a feed's actor for every item, as a network card coalesces
/// its interrupts. While the program has a deep backlog, the doorbell is muted and the actor looks
/// on a timer, well before that backlog could run out. Without one, nothing is delayed.
class WakeCoalescer {
 public:
  /// `wake`, unless muted. Safe on any thread.
  std::function<void()> Filter(std::function<void()> wake) const {
    return [muted = muted_, wake = std::move(wake)] {
      if (!muted->load()) wake();
    };
  }

  /// Called on each wake-up, before the actor looks at its ring. `progress` counts the items that
  /// the program has handled, and `slack` is how many more it can without the actor. Gives the
  /// time at which the actor must look again, or kNever if the doorbell will tell it.
  TimePoint Observe(TimePoint now, int64_t progress, int64_t slack) {
    constexpr int64_t kLeastSlack = 32;
    constexpr int64_t kLeastSample = 16;
    constexpr std::chrono::nanoseconds kShortest = std::chrono::milliseconds(1);
    constexpr std::chrono::nanoseconds kLongest = std::chrono::milliseconds(20);
    if (now < until_) return until_;
    const int64_t items = progress - progress_;
    const std::chrono::nanoseconds elapsed = now - seen_;
    const bool deep = slack >= kLeastSlack && elapsed <= kLeastSample * kLongest;
    // A few items say little about the rate, so they join the next sample.
    if (deep && items < kLeastSample && !muted_->load()) return kNever;
    progress_ = progress;
    seen_ = now;
    std::chrono::nanoseconds pause{};
    if (deep && items > 0) {
      // Starting with two items' time bounds the cost of a sample in which the program was merely
      // held up.
      const auto longest = muted_->load() ? 2 * elapsed : std::max(2 * elapsed / items, kShortest);
      pause = std::min({elapsed * (slack / 4) / items, longest, kLongest});
    }
    muted_->store(pause >= kShortest);
    if (pause < kShortest) return kNever;
    return until_ = now + pause;
  }

 private:
  const std::shared_ptr<std::atomic<bool>> muted_ = std::make_shared<std::atomic<bool>>(false);
  int64_t progress_ = 0;
  TimePoint seen_;
  TimePoint until_;
};

}  // namespace chorus
