#pragma once

#include <algorithm>
#include <string>

#include "chorus/runtime/plan/plan.h"

namespace chorus::plan {

/// `options` with no function left empty.
Options WithDefaults(Options options);

/// Such as "512 B" or "1.25 MiB".
std::string FormatBytes(int64_t bytes);
/// The shape of what `range` first holds, or "scratch".
std::string ContentsOf(const LiveRange& range);

/// The first multiple of `alignment` from `bytes` on. The packer's usual 1 costs no division.
inline int64_t RoundUp(int64_t bytes, int64_t alignment) {
  return alignment == 1 ? bytes : (bytes + alignment - 1) / alignment * alignment;
}

/// All the work of `budget` for so many blocks.
inline int64_t WorkFor(const PackBudget& budget, size_t blocks) {
  const double work = static_cast<double>(budget.work) +
                      static_cast<double>(budget.work_per_block) * static_cast<double>(blocks);
  return static_cast<int64_t>(std::clamp(work, 0.0, 0x1p62));
}

/// The planner's way to fill in a Plan.
struct PlanAccess {
  Plan& plan;

  auto& module() { return plan.module_; }
  auto& allocations() { return plan.allocations_; }
  auto& global() { return plan.global_; }
  auto& placements() { return plan.placements_; }
  auto& leaves() { return plan.leaves_; }
  auto& dead() { return plan.dead_; }
  auto& steps() { return plan.steps_; }
  auto& live_ranges() { return plan.live_ranges_; }
  auto& statistics() { return plan.statistics_; }
};

}  // namespace chorus::plan
