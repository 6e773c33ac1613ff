#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>

#include "chorus/runtime/cuda/gpu.h"

namespace chorus::cuda {

/// A one-dimensional grid.
struct LaunchSize {
  uint32_t blocks = 1;
  uint32_t threads = 1;
};

/// PTX that is loaded on a GPU. It must outlive the launches of its kernels.
class Module {
 public:
  /// Blocks while the driver compiles `ptx`. An error quotes the driver's log.
  static absl::StatusOr<std::unique_ptr<Module>> Load(std::shared_ptr<Gpu> gpu,
                                                      const std::string& ptx);
  ~Module();
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// The kernel `name`, fully loaded, so that launching it never waits for running kernels.
  absl::StatusOr<CUfunction> Kernel(const std::string& name) const;

 private:
  Module(std::shared_ptr<Gpu> gpu, CUmodule handle) : gpu_(std::move(gpu)), handle_(handle) {}

  const std::shared_ptr<Gpu> gpu_;
  const CUmodule handle_;
};

/// Queues `kernel` on a queue that has been entered. `arguments` points at each parameter's value.
absl::Status Launch(CommandQueue& queue, CUfunction kernel, LaunchSize size, void** arguments);

}  // namespace chorus::cuda
