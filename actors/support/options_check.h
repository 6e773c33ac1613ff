#pragma once

#include <absl/status/status.h>

#include "chorus/actors/options.h"

namespace chorus {

/// InvalidArgument for an option that is out of its range.
absl::Status Validate(const RuntimeOptions& options);

}  // namespace chorus
