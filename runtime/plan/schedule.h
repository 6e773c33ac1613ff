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
};

/// The best of several heuristics; the written order, unless another needs less memory.
Schedule LowMemorySchedule(const Dataflow& flow, const StepGraph& graph);

/// The written order.
Schedule WrittenSchedule(const Dataflow& flow, const StepGraph& graph);

}  // namespace chorus::plan
