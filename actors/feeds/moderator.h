#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>
#include <utility>

#include "chorus/actors/support/reply.h"

namespace chorus {

/// Keeps a steady program from waking a feed's actor for every item, as a network card moderates
/// its interrupts. While the program has a deep backlog, the doorbell is muted and the actor looks
/// on a timer, well before that backlog could run out. Without one, nothing is delayed.
class Moderator {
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
    constexpr std::chrono::nanoseconds kShortest = std::chrono::milliseconds(1);
    constexpr std::chrono::nanoseconds kLongest = std::chrono::milliseconds(20);
    if (now < until_) return until_;
    const int64_t items = progress - std::exchange(progress_, progress);
    const std::chrono::nanoseconds elapsed = now - std::exchange(seen_, now);
    std::chrono::nanoseconds pause{};
    if (items > 0 && slack >= kLeastSlack && elapsed <= 2 * kLongest)
      pause = std::min(elapsed * (slack / 4) / items, kLongest);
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
