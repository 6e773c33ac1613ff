#pragma once

#include <cstdint>
#include <future>
#include <vector>

#include "chorus/actors/runtime.h"

namespace demo {

/// Spawns the actor that subscribes to every replica's outfeed and shows progress through `steps`.
/// The future has the `earlier` steps' losses and then each new one, once the streams have ended.
std::future<std::vector<float>> SpawnMonitor(chorus::Runtime& runtime, int64_t steps,
                                             std::vector<float> earlier);

}  // namespace demo
