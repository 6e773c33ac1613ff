#include "chorus/runtime/device/loop_throttle.h"

#include <algorithm>
#include <utility>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// A fence costs a few microseconds. Batches grow while they take less than the first of these, and
// start again from one iteration when they take more than the second.
constexpr auto kShortBatch = std::chrono::microseconds(200);
constexpr auto kLongBatch = std::chrono::milliseconds(2);

}  // namespace

absl::Status LoopThrottle::EndIteration(CommandQueue& queue) {
  if (++unfenced_ < batch_size_) return absl::OkStatus();
  unfenced_ = 0;
  CHORUS_ASSIGN_OR_RETURN(FenceRef newest, queue.Record());
  const FenceRef oldest = std::exchange(fences_[0], std::exchange(fences_[1], std::move(newest)));
  if (oldest == nullptr) return absl::OkStatus();
  CHORUS_RETURN_IF_ERROR(oldest->Wait());

  const Clock::time_point now = Clock::now();
  const Clock::duration batch_time = now - std::exchange(last_passed_, now);
  if (batch_time < kShortBatch) batch_size_ = std::min(2 * batch_size_, max_batch_);
  if (batch_time > kLongBatch) batch_size_ = 1;
  return absl::OkStatus();
}

}  // namespace chorus
