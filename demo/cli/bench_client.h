#pragma once

#include <absl/status/statusor.h>

#include <vector>

#include "demo/common/session.h"

namespace chorus::cli {

/// Has a client actor request `program` and await it, over and over for about `seconds` but at
/// least five times. Results that reuse donated parameters replace those among `arguments`.
/// Gives the seconds that each execution took, after a first that warms up.
absl::StatusOr<std::vector<double>> TimeExecutions(Session& session, const Program& program,
                                                   std::vector<Handle>& arguments, double seconds);

}  // namespace chorus::cli
