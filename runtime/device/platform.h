#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "chorus/runtime/device/executor.h"

namespace chorus {

class Collectives;

struct DeviceDescription {
  std::string name;
  int64_t memory_bytes = 0;
  bool unified_memory = false;
};

/// A kind of device. Its calls may block, and are made at start-up.
class Platform {
 public:
  virtual ~Platform() = default;

  /// The physical devices, or Unavailable with the reason that there are none. Opens no device.
  virtual absl::StatusOr<std::vector<DeviceDescription>> Devices() = 0;

  /// One executor per replica, placed on the devices in turn. They may outlive the platform.
  virtual absl::StatusOr<std::vector<std::shared_ptr<Executor>>> CreateExecutors(int replicas) = 0;

  /// Collectives among `executors`, which came from one call of CreateExecutors.
  virtual absl::StatusOr<std::shared_ptr<Collectives>> CreateCollectives(
      const std::vector<std::shared_ptr<Executor>>& executors) = 0;
};

}  // namespace chorus
