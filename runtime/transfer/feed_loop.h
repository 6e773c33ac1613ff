#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <vector>

#include "chorus/runtime/device/executable.h"

namespace chorus {

/// A program that runs `step` repeatedly, as RunOverFeeds describes. Its parameters are those that
/// are not fed, and its result is the tuple of carried values, which alias them.
absl::StatusOr<std::shared_ptr<const Executable>> MakeFeedLoop(
    std::shared_ptr<const Executable> step, const std::vector<int>& infeed_parameters,
    const std::vector<int>& outfeed_results, std::optional<int64_t> max_steps);

}  // namespace chorus
