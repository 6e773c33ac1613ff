#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "chorus/runtime/compile/cuda/kernel_writer.h"
#include "chorus/runtime/compile/kernel_cache.h"
#include "chorus/runtime/compile/steps/step.h"
#include "chorus/runtime/cuda/module.h"

namespace chorus::compile {

/// The GPU of each of CompileTarget::executors.
using Gpus = std::vector<std::shared_ptr<cuda::Gpu>>;

/// The generated kernels of one program. Identical ones are compiled once.
class KernelSet {
 public:
  /// `architecture` is that of the oldest of the GPUs, or an older one.
  KernelSet(Gpus gpus, int architecture) : gpus_(std::move(gpus)), architecture_(architecture) {}

  /// The KernelStep that launches `kernels` in order. It may run after Load(), while this set
  /// lives.
  absl::StatusOr<StepPtr> MakeStep(std::string name, std::vector<WrittenKernel> kernels);
  /// Compiles the kernels in parallel, and loads each completely on every GPU.
  absl::Status Load(const KernelCache& cache, const Cancellation& cancellation);

  CUfunction function(size_t kernel, int device) const {
    return kernels_[kernel].functions[device];
  }

 private:
  struct Kernel {
    std::string name;
    // Until Load().
    std::unique_ptr<Builder> code;
    const std::string* text;
    std::vector<std::unique_ptr<cuda::Module>> modules;
    std::vector<CUfunction> functions;  // By device.
  };

  absl::Status Load(Kernel& kernel, const Builder& code, const KernelCache& cache) const;

  const Gpus gpus_;
  const int architecture_;
  std::vector<Kernel> kernels_;
  std::unordered_map<std::string, size_t> by_text_;
};

struct KernelLaunch {
  CUfunction function(int device) const { return set->function(kernel, device); }

  const KernelSet* set;
  size_t kernel;
  cuda::LaunchSize size;
  Slices buffers;
  int64_t number;
};

/// A launch's arguments in one frame, as the driver takes them.
class KernelArguments {
 public:
  KernelArguments(const KernelLaunch& launch, const Frame& frame);
  KernelArguments(const KernelArguments&) = delete;
  KernelArguments& operator=(const KernelArguments&) = delete;

  void** pointers() { return pointers_.data(); }

 private:
  absl::InlinedVector<std::byte*, 64> addresses_;
  int64_t number_;
  absl::InlinedVector<void*, 65> pointers_;
};

class KernelStep final : public Step {
 public:
  KernelStep(std::string name, std::vector<KernelLaunch> launches)
      : Step("kernel", std::move(name)), launches_(std::move(launches)) {}

  absl::Status Run(const Frame& frame) const override;
  const std::vector<KernelLaunch>& launches() const { return launches_; }

 private:
  const std::vector<KernelLaunch> launches_;
};

}  // namespace chorus::compile
