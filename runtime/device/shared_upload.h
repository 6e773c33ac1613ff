#pragma once

#include <atomic>
#include <memory>
#include <vector>

namespace chorus {

/// Through this the host replicas that are sent one value come to share one copy of it. The first
/// to claim it makes the copy, and the others wait for that. Safe on any thread.
///
/// Only the claimant writes `blocks`, before it sets `settled`. Others read them after that.
struct SharedUpload {
  std::atomic<bool> claimed = false;
  std::atomic<bool> settled = false;
  /// The memory of each leaf. Empty if the claimant failed, so that each makes its own copy.
  std::vector<std::shared_ptr<void>> blocks;
  /// Whether more than one replica takes the blocks.
  bool several = false;
};

/// A smaller value is copied, which costs less than sharing it does.
inline constexpr int64_t kSmallestSharedBytes = 64 << 10;

}  // namespace chorus
