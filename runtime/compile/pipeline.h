#pragma once

// From HLO text to a module whose memory is planned. Nothing here generates code.

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/compile/passes/refusals.h"
#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus::compile {

class Backend;

/// One replica's program, with its calls inlined.
struct ReplicaProgram {
  std::unique_ptr<hlo::Module> module;
  ProgramSignature signature;
  /// For CheckSupport. A program with refusals can be described and planned, but not run.
  Refusals refusals;
};
absl::StatusOr<ReplicaProgram> ReadProgram(std::string_view text, StepObserver* observer = nullptr);

/// Runs the passes on `module`, and plans it. `replica_count` is as in LowerCollectives, and
/// `cancellation` and `observer` may be null.
absl::StatusOr<plan::Plan> OptimizeAndPlan(hlo::Module& module, Backend& backend, int replica_count,
                                           const HloCompilerOptions& options,
                                           const Cancellation* cancellation,
                                           StepObserver* observer);

}  // namespace chorus::compile
