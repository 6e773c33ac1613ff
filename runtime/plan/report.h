#pragma once

// A plan, for people.

#include <cstdint>
#include <string>
#include <vector>

#include "chorus/runtime/plan/plan.h"

namespace chorus::plan {

/// The first step at which the most bytes of the temporary blocks are live.
struct Peak {
  int64_t step = 0, bytes = 0;
  /// What is live in those blocks then, largest first. These point into the plan.
  std::vector<const LiveRange*> live;
};
Peak FindPeak(const Plan& plan);

/// The name of the instruction that first writes `range`, with the leaf if it gives a tuple.
std::string NameOf(const LiveRange& range);
/// Where that instruction came from in the user's program, as far as the module says.
std::string SourceOf(const LiveRange& range);

/// The statistics, and the `max_rows` largest values at the peak with their sources.
std::string Report(const Plan& plan, int max_rows = 20);

/// A picture of the temporary blocks, with time across and offsets upwards.
std::string DrawSvg(const Plan& plan);

}  // namespace chorus::plan
