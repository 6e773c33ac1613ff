#pragma once

#include <memory>

#include "tests/actors/simulator.h"

namespace chorus::testing {

/// `count` workers with their real sessions, links and collectives, joined by calls in memory.
std::unique_ptr<SimulatedNetwork> MakeSimulatedNetwork(int count);

}  // namespace chorus::testing
