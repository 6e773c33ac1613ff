#pragma once

#include <vector>

#include "chorus/runtime/plan/calls.h"

namespace chorus::plan {

/// Gives each of `computations`, which are from SeparateCallees, its copies and its order. Returns
/// the copies.
Statistics::Total Arrange(const std::vector<hlo::Computation*>& computations,
                          CallingConventions& conventions, const Options& options);

}  // namespace chorus::plan
