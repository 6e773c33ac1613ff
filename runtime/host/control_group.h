#pragma once

#include <cstdint>
#include <string>

namespace chorus {

/// Each is INT64_MAX if nothing limits it.
struct ControlGroupLimits {
  int64_t memory_bytes = INT64_MAX;
  /// The CPU quota, rounded up.
  int64_t cores = INT64_MAX;
};

/// The tightest limits of this process's control groups, v1 or v2, and of those of their ancestors
/// that it can see. `root` is put before every path.
ControlGroupLimits ReadControlGroupLimits(const std::string& root = "");

}  // namespace chorus
