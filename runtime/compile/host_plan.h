#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>

#include "chorus/runtime/hlo/module.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus::compile {

struct PlannedModule {
  std::unique_ptr<hlo::Module> module;
  plan::Plan plan;
};

/// The plan that loading `text` on host devices would make, also if it has instructions that
/// cannot run. It is for the fewest replicas that suit the program.
absl::StatusOr<PlannedModule> PlanForHost(std::string_view text);

}  // namespace chorus::compile
