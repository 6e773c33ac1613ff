#pragma once

// What an application may want to know before it starts a runtime.

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/device/program_signature.h"

namespace chorus {

class Compiler;

struct DeviceInfo {
  std::string name;
  int64_t memory_bytes = 0;
  bool unified_memory = false;
};

/// The devices of "host" or "cuda", or Unavailable with the reason that there are none.
absl::StatusOr<std::vector<DeviceInfo>> ListDevices(std::string_view platform);

/// What a program takes and gives, and how many replicas it needs, without compiling it.
absl::StatusOr<ProgramSignature> Inspect(const Compiler& compiler, std::string_view text);

}  // namespace chorus
