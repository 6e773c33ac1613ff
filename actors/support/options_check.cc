#include "chorus/actors/support/options_check.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/ids.h"

namespace chorus {

absl::Status Validate(const RuntimeOptions& options) {
  const struct {
    const char* name;
    int64_t value;
    int64_t least;
    int64_t most = Shape::kMaxBytes;
  } ranges[] = {
      {"replicas", options.replicas, 1, kMaxRuntimeReplicas},
      {"memory_limit", options.memory_limit, 0},
      {"unified_memory_limit", options.unified_memory_limit, 0},
      {"pinned_memory_limit", options.pinned_memory_limit, 0},
      {"staging_bytes", options.staging_bytes, 1024},
      {"feed_items", options.feed_items, 1, 1 << 20},
      {"feed_bytes", options.feed_bytes, 1},
      {"pace_after_requests", options.pace_after_requests, 0},
      {"max_unfinished_requests", options.max_unfinished_requests, 1},
      {"host_threads", options.host_threads, 0, 4096},
  };
  for (const auto& [name, value, least, most] : ranges) {
    if (value < least || value > most)
      return InvalidArgument(name, " is ", value, ", but must be from ", least, " to ", most);
  }
  if (options.memory != MemoryKind::kDevice && options.memory != MemoryKind::kUnified) {
    return InvalidArgument("the default memory must be device or unified");
  }
  if (options.silence_limit < absl::Seconds(1)) {
    return InvalidArgument("the silence limit is ", absl::FormatDuration(options.silence_limit),
                           ", but must be at least 1s");
  }
  for (const auto& [name, kernel] : options.kernels) {
    if (!kernel) return InvalidArgument("kernel '", name, "' is empty");
  }
  return absl::OkStatus();
}

}  // namespace chorus
