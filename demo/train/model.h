#pragma once

// The 784-256-256-10 classifier, whose two programs export.py writes.

#include <cstdint>
#include <vector>

#include "chorus/runtime/core/literal.h"

namespace demo {

/// (parameters..., velocities..., replicas, images, labels) -> (parameters..., velocities..., loss)
/// One step of SGD with momentum on gradients that are all-reduced, for any number of replicas.
extern const char* const kTrainStepHlo;
inline constexpr int64_t kTrainBatch = 64;

/// (count, parameters..., images, labels) -> count, with this batch's right answers added.
extern const char* const kCountCorrectHlo;
inline constexpr int64_t kTestBatch = 100;

/// Each layer's weights, then its biases.
inline constexpr int kParameters = 6;
std::vector<chorus::Literal> InitialParameters(uint32_t seed);

}  // namespace demo
