#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace chorus {

/// How a program is run once for each item. The fields are those of RunOverFeeds.
struct FeedBinding {
  std::vector<int> infeed_parameters;
  std::vector<int> outfeed_results;
  std::optional<int64_t> max_steps;
};

}  // namespace chorus
