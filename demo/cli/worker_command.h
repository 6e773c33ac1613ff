#pragma once

#include <absl/status/status.h>

#include "chorus/actors/cluster/cluster.h"

namespace chorus::cli {

struct WorkerFlags : WorkerOptions {
  bool tf32 = false;
};

/// Prints the address once it is ready, and serves until Ctrl-C or SIGTERM.
absl::Status RunWorker(const WorkerFlags& flags);

}  // namespace chorus::cli
