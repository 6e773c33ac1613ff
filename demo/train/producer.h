#pragma once

#include <cstdint>
#include <memory>

#include "chorus/actors/runtime.h"
#include "demo/train/dataset.h"

namespace demo {

/// Which examples go to which replica. All replicas draw the same order and take turns with it.
struct Schedule {
  int64_t batch_size = 0;
  /// Over all replicas: in all, and in each shuffled pass over the data.
  int64_t batches = 0;
  int64_t batches_per_pass = 0;
  uint32_t seed = 0;
  /// Where to start. A multiple of the number of replicas.
  int64_t first_batch = 0;
};

/// Spawns an actor for each replica that streams its batches into its infeed, and then closes that.
void SpawnProducers(chorus::Runtime& runtime, const std::shared_ptr<const Dataset>& data,
                    const Schedule& schedule);

}  // namespace demo
