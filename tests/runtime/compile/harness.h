#pragma once

// Compiles and runs programs on host executors, with no actors.

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/compiler.h"

namespace chorus {
class Collectives;
}

namespace chorus::testing {

using Literals = std::vector<Literal>;

/// Where parameters and results lie. Either way they have only the alignment that the program asks.
enum class Placement : uint8_t {
  /// Reading one byte further would fault.
  kAtPageEnd,
  /// No vector's alignment is met by chance, as it is at a page's end by sizes that are round.
  kMisaligned,
};

struct MachineOptions {
  int replicas = 1;
  /// For each replica.
  int threads = 2;
  HloCompilerOptions compiler = {.cache_folder = ""};
  KernelRegistry kernels;
  Placement placement = Placement::kMisaligned;
};
/// Checks each pass and the plan, and poisons dead buffers.
inline const HloCompilerOptions kStrict = {.cache_folder = "", .poison_dead_buffers = true};

class Machine {
 public:
  explicit Machine(MachineOptions options = {});

  absl::StatusOr<std::shared_ptr<const Executable>> Compile(std::string_view text) const;

  /// The leaves of each replica's result, from those of its arguments. Dynamic arrays have their
  /// actual sizes. Writing outside a buffer is an error. It runs on clones of the executors of
  /// `replicas`, in that order, or else of all.
  absl::StatusOr<std::vector<Literals>> RunAll(const Executable& program,
                                               const std::vector<Literals>& arguments,
                                               std::vector<int> replicas = {});
  /// Compiles, and runs on the only replica.
  absl::StatusOr<Literals> Run(std::string_view text, const Literals& arguments = {});

  /// CompileTarget::replica_count, if it is not to be the number of replicas.
  std::optional<int> assumed_replicas;
  /// That of the first rank.
  Cancellation cancellation;
  Cancellation compile_cancellation;
  StepObserver* observer = nullptr;
  FeedPort* feeds = nullptr;

 private:
  absl::StatusOr<Literals> RunReplica(const Executable& program, Executor& executor,
                                      const Literals& arguments, ExecutionContext context);

  MachineOptions options_;
  uint64_t launches_ = 0;
  std::vector<std::shared_ptr<Executor>> executors_;
  std::shared_ptr<Collectives> collectives_;
};

/// Empty if the arrays have one shape and agree: exactly for integers, NaNs and infinities, and
/// otherwise to `tolerance` relative to the 2-norm of `want`.
std::string Difference(const Literal& got, const Literal& want, double tolerance);

/// Runs a folder of module.hlo, inputs/K.npy, expected/K.npy and case.json. Empty if it is right.
std::string CaseFailure(const std::string& folder, const MachineOptions& options);

/// Sets an environment variable for this object's life.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  const char* name_;
};

}  // namespace chorus::testing
