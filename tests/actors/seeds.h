#pragma once

#include <cstdlib>
#include <functional>

#include "tests/support/catch.h"

namespace chorus::testing {

/// Calls `run`, which gives how many values it checked. CHORUS_SEEDS says how many seeds to run,
/// and CHORUS_FIRST_SEED where to start.
inline void ForEachSeed(const std::function<int(unsigned)>& run) {
  const auto setting = [](const char* name, unsigned otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? static_cast<unsigned>(std::atoi(text)) : otherwise;
  };
  const unsigned first = setting("CHORUS_FIRST_SEED", 0);
  const unsigned count = setting("CHORUS_SEEDS", 500);
  int64_t values_checked = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    INFO("replay with CHORUS_FIRST_SEED=" << seed << " CHORUS_SEEDS=1");
    values_checked += run(seed);
  }
  // Faults must leave enough successes for the runs to mean something.
  if (count >= 50) CHECK(values_checked > 4 * int64_t{count});
}

}  // namespace chorus::testing
