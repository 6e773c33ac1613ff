#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::testing {

/// The length of every parameter and result of a random program, which are all u32 vectors.
inline constexpr int kRandomLength = 32;

/// HLO text that strains a memory planner: nested loops, branches and shared callees that swap,
/// repeat, pass through and update their values, with nested tuples and donation.
std::string RandomProgram(uint32_t seed);

using Vectors = std::vector<std::vector<uint32_t>>;

Vectors RandomArguments(const hlo::Module& module, uint32_t seed);

/// The result leaves of a random program, before or after planning, with no memory to share.
Vectors Evaluate(const hlo::Computation& computation, const Vectors& argument_leaves);

}  // namespace chorus::testing
