#pragma once

#include <absl/status/status.h>

#include <string>

namespace chorus::cli {

struct PlanFlags {
  std::string module;
  std::string platform = "host";
  /// Plan the fusions and the order as written, and not as the compiler would run them.
  bool keep_schedule = false;
  bool json = false;
  /// Where to draw the plan, if anywhere.
  std::string svg;
};

/// `chorus plan`: plans a module's memory, proves the plan, and prints it.
absl::Status RunPlan(const PlanFlags& flags);

}  // namespace chorus::cli
