#pragma once

#include <absl/status/status.h>

#include "chorus/actors/cluster/cluster.h"

namespace chorus::cli {

/// Prints the address once it is ready, and serves until Ctrl-C or SIGTERM.
absl::Status RunWorker(const WorkerOptions& flags);

}  // namespace chorus::cli
