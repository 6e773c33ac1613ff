#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chorus/actors/client.h"

namespace chorus::testing {

/// A runtime whose compiler keeps no cache, checks its plans and poisons dead buffers.
std::unique_ptr<Runtime> StartCheckingRuntime(const std::string& platform);

/// Small whole numbers, so that sums are exact in any order.
std::vector<Literal> SmallArguments(const ProgramSignature& signature);

/// Fails the test unless `module` gives the host's results on `client`'s runtime, `runs` times.
void CheckAgainstHost(Client& client, const std::string& module, int runs = 1);

}  // namespace chorus::testing
