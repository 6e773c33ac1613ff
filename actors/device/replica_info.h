#pragma once

#include <array>
#include <optional>
#include <string>

#include "chorus/runtime/device/budget.h"

namespace chorus {

/// What the tracker must know of a device. It does not change.
struct DeviceFacts {
  /// Such as "cuda:0".
  std::string name;
  bool unified_memory = false;
  /// By MemoryKind.
  std::array<int64_t, kMemoryKinds> limits = {};
};

struct ReplicaInfo {
  DeviceFacts facts;
  /// The number of its worker, or nothing if it is in this process.
  std::optional<int> worker;
  /// A device in this process counts its feeds' items in these too.
  Budgets budgets;
};

}  // namespace chorus
