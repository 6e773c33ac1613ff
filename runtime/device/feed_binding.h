#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace chorus {

/// How a program is run once for each item. The first fields are those of RunOverFeeds.
struct FeedBinding {
  std::vector<int> infeed_parameters;
  std::vector<int> outfeed_results;
  std::optional<int64_t> max_steps;
  /// The parameters that a Bind has filled, in rising order. Their arguments come last, and nothing
  /// is carried into them.
  std::vector<int> bound_parameters;
};

}  // namespace chorus
