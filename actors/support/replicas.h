#pragma once

#include <absl/status/status.h>

#include <span>
#include <vector>

#include "chorus/runtime/core/status.h"

namespace chorus {

/// InvalidArgument unless `replicas` are different ones of a runtime that has `count`.
inline absl::Status CheckReplicas(std::span<const int> replicas, int64_t count) {
  std::vector<bool> seen(replicas.size() > 1 ? count : 0);
  for (const int replica : replicas) {
    if (replica < 0 || replica >= count)
      return InvalidArgument("there is no replica ", replica, "; the runtime has ", count);
    if (seen.empty()) break;
    if (seen[replica]) return InvalidArgument("replica ", replica, " is named twice");
    seen[replica] = true;
  }
  return absl::OkStatus();
}

inline absl::Status DeviceUnavailable(int replica, const absl::Status& health) {
  return Unavailable("the device of replica ", replica, " is lost: ", health.message());
}

}  // namespace chorus
