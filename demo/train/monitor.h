#pragma once

#include <cstdint>
#include <future>
#include <vector>

#include "chorus/actors/runtime.h"

namespace demo {

/// Spawns the actor that subscribes to every replica's outfeed and shows progress through `steps`.
/// The future has each step's loss, once the streams have ended.
std::future<std::vector<float>> SpawnMonitor(chorus::Runtime& runtime, int64_t steps);

}  // namespace demo
