#pragma once

#include <memory>

#include "chorus/runtime/device/executable.h"
#include "chorus/runtime/transfer/feed_loop_plan.h"

namespace chorus {

/// A program that runs `step` repeatedly, as RunOverFeeds describes.
absl::StatusOr<std::shared_ptr<const Executable>> MakeFeedLoop(
    std::shared_ptr<const Executable> step, const FeedBinding& binding);

}  // namespace chorus
