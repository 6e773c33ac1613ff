#pragma once

#include <absl/status/status.h>

namespace chorus::cli {

struct DevicesFlags {
  bool json = false;
};

absl::Status RunDevices(const DevicesFlags& flags);

}  // namespace chorus::cli
