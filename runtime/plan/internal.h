#pragma once

#include <string>

#include "chorus/runtime/plan/plan.h"

namespace chorus::plan {

/// `options` with no function left empty.
Options WithDefaults(Options options);

/// Such as "512 B" or "1.25 MiB".
std::string FormatBytes(int64_t bytes);
/// The shape of what `range` first holds, or "scratch".
std::string ContentsOf(const LiveRange& range);

inline int64_t RoundUp(int64_t size, int64_t alignment) {
  return (size + alignment - 1) & -alignment;
}

/// The planner's way to fill in a Plan.
struct PlanAccess {
  Plan& plan;

  auto& module() { return plan.module_; }
  auto& allocations() { return plan.allocations_; }
  auto& global() { return plan.global_; }
  auto& placements() { return plan.placements_; }
  auto& steps() { return plan.steps_; }
  auto& live_ranges() { return plan.live_ranges_; }
  auto& statistics() { return plan.statistics_; }
};

}  // namespace chorus::plan
