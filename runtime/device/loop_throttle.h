#pragma once

#include <absl/status/status.h>

#include <array>
#include <chrono>

#include "chorus/runtime/device/command_queue.h"

namespace chorus {

/// Keeps the host a few iterations ahead of an asynchronous device, for one replica's execution.
///
/// A counted loop or a run over feeds reads nothing back, so the host could issue all of it at
/// once, and a cancellation would then have to wait for all of it. Instead the iterations of all
/// such loops are divided into batches, each ending in a fence, and at most three batches are
/// issued and not yet passed. A batch is one iteration unless they are so short that a fence for
/// each would slow them.
class LoopThrottle {
 public:
  /// `max_batch` bounds the work that is outstanding when short iterations give way to long ones.
  explicit LoopThrottle(int max_batch = 16) : max_batch_(max_batch) {}

  /// Called after each iteration has been issued. May block until an earlier one has ended.
  absl::Status EndIteration(CommandQueue& queue);

 private:
  using Clock = std::chrono::steady_clock;

  const int max_batch_;
  /// Those of the last two batches, the older first.
  std::array<FenceRef, 2> fences_;
  int batch_size_ = 1;
  /// Iterations since the last fence; always fewer than `batch_size_`.
  int unfenced_ = 0;
  /// When a batch was last seen to end.
  Clock::time_point last_passed_;
};

}  // namespace chorus
