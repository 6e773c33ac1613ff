#pragma once

#include <algorithm>
#include <cmath>
#include <random>
#include <span>
#include <vector>

namespace demo {

/// Chooses each next token: the likeliest at a temperature of 0, and otherwise at random.
class Sampler {
 public:
  Sampler(double temperature, uint64_t seed) : temperature_(temperature), random_(seed) {}

  int32_t Choose(std::span<const float> logits) {
    const auto best = std::ranges::max_element(logits);
    if (!(temperature_ > 0)) return static_cast<int32_t>(best - logits.begin());
    std::vector<double> odds(logits.size());
    std::ranges::transform(logits, odds.begin(),
                           [&](float logit) { return std::exp((logit - *best) / temperature_); });
    return std::discrete_distribution<int32_t>(odds.begin(), odds.end())(random_);
  }

 private:
  double temperature_;
  std::mt19937_64 random_;
};

}  // namespace demo
