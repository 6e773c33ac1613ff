#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

#include "chorus/runtime/device/executable.h"
#include "chorus/runtime/device/executor.h"
#include "chorus/runtime/device/kernel.h"

namespace chorus {

struct CompileTarget {
  /// The executors in this process, all of one platform. The executable keeps those it needs.
  std::vector<std::shared_ptr<Executor>> executors;
  /// The count to assume for a program that implies none, and whose code must depend on one.
  int replica_count = 1;
  /// The targets of custom calls. The executable copies those it uses.
  const KernelRegistry* kernels = nullptr;
  /// Whether to read and write the on-disk kernel cache.
  bool use_cache = true;
  /// If set, it is polled throughout a compilation, which then ends with its status.
  const Cancellation* cancellation = nullptr;
  /// If set, it hears of each phase of the compilation.
  StepObserver* observer = nullptr;
};

/// Turns program text into an executable. Safe on any thread; its calls block.
class Compiler {
 public:
  virtual ~Compiler() = default;

  /// What the program takes and gives, without generating code.
  virtual absl::StatusOr<ProgramSignature> Inspect(std::string_view text) const = 0;

  /// InvalidArgument for bad text, with its line and column, or for collectives that fit no
  /// replica count that could be chosen; Unimplemented with a list of everything that cannot run;
  /// ResourceExhausted if the process has too little memory or address space left.
  /// The executable's signature says how many replicas it runs on, which need not be the target's
  /// count. Inspect gives only a count that the program states.
  virtual absl::StatusOr<std::shared_ptr<const Executable>> Compile(
      std::string_view text, const CompileTarget& target) const = 0;
};

}  // namespace chorus
