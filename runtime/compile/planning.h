#pragma once

// What loading a program would decide. It needs no device.

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "chorus/runtime/hlo/module.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus::compile {

/// What one execution asks of a GPU, apart from feeds, collectives and the user's kernels. A loop
/// of unknown length counts once, and a conditional as its branch with the most steps.
struct CudaWork {
  /// Of generated kernels, whether by themselves or in a graph.
  int64_t launches = 0;
  /// Of cuBLAS and cuDNN.
  int64_t library_calls = 0;
  /// Read and written by generated kernels. What a launch reads again counts once.
  int64_t kernel_bytes = 0;
  /// In the dots and convolutions that no library runs.
  int64_t generated_product_flops = 0;
  /// By copies from one buffer to another.
  int64_t copied_bytes = 0;
};

struct PlannedModule {
  std::unique_ptr<hlo::Module> module;
  plan::Plan plan;
  /// Only for CUDA.
  std::optional<CudaWork> cuda_work;
};

/// The plan that loading `text` on host devices would make, also if it has instructions that
/// cannot run. It is for the fewest replicas that suit the program.
absl::StatusOr<PlannedModule> PlanForHost(std::string_view text);
/// The same for a recent GPU on which the libraries take all that they are offered. cuDNN's
/// workspaces are left out, and the program must be one that could run.
absl::StatusOr<PlannedModule> PlanForCuda(std::string_view text);

}  // namespace chorus::compile
