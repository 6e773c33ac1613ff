#pragma once

#include <cstdint>
#include <vector>

#include "chorus/runtime/plan/step_graph.h"

namespace chorus::plan {

struct Schedule {
  /// Instruction indices.
  std::vector<int> order;
  /// An estimate of the most temporary bytes that are live at once.
  int64_t peak = 0;
  /// For ranking. Temporaries can only partly use the memory of results that are not yet written,
  /// so this adds the peak that counts those results.
  int64_t cost = 0;
};

/// What several heuristics give, without repeats, the most promising first. The written order is
/// among them, and wins ties.
std::vector<Schedule> ProposeSchedules(const Dataflow& flow, const StepGraph& graph);

}  // namespace chorus::plan
