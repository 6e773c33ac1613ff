#pragma once

// How a kernel's loops are shaped. A plan affects speed, and the order of sums, but nothing else.

#include <unordered_map>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// One loop, over `rank` consecutive dimensions taken as one.
struct PlannedLoop {
  int rank = 1;
  /// A power of two. At most one loop of a nest has more than one.
  int lanes = 1;
  bool unrolled = false;
  /// Whether its iterations are divided among threads.
  bool shared = false;
};
/// Outermost first. Dimensions that it does not cover get plain loops.
using LoopNest = std::vector<PlannedLoop>;

struct LoopPlan {
  /// The loops of reductions and other folds. Lanes are ignored where the fold's own result has
  /// lanes, and are only for those that MayReorder.
  std::unordered_map<const hlo::Instruction*, LoopNest> folds;
  /// Values that are computed a row at a time and kept on the stack, with that loop's lanes.
  std::unordered_map<const hlo::Instruction*, int> staged;
};

}  // namespace chorus::compile
