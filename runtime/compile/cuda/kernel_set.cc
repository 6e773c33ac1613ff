#include "chorus/runtime/compile/cuda/kernel_set.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <limits>

#include "chorus/runtime/compile/cuda/ptx_compiler.h"
#include "chorus/runtime/compile/parallel.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

constexpr size_t kMaxBuffers = 4094;

std::string TextOf(const Builder& code) {
  char* printed = LLVMPrintModuleToString(code.module());
  std::string text = printed;
  LLVMDisposeMessage(printed);
  return text;
}

}  // namespace

KernelArguments::KernelArguments(const KernelLaunch& launch, const Frame& frame)
    : number_(launch.number) {
  for (const plan::Slice& buffer : launch.buffers) addresses_.push_back(frame.Address(buffer));
  for (std::byte*& address : addresses_) pointers_.push_back(&address);
  pointers_.push_back(&number_);
}

absl::Status KernelStep::Run(const Frame& frame) const {
  for (const KernelLaunch& launch : launches_) {
    CHORUS_RETURN_IF_ERROR(cuda::Launch(*frame.context.queue, launch.function(frame.device),
                                        launch.size, KernelArguments(launch, frame).pointers()));
  }
  return absl::OkStatus();
}

absl::StatusOr<StepPtr> KernelSet::MakeStep(std::string name, std::vector<WrittenKernel> kernels) {
  std::vector<KernelLaunch> launches;
  for (WrittenKernel& kernel : kernels) {
    if (kernel.buffers.size() > kMaxBuffers ||
        kernel.blocks > std::numeric_limits<int32_t>::max()) {
      return ResourceExhausted(name, " has too many operands or elements for one CUDA kernel");
    }
    const auto [entry, added] = by_text_.emplace(TextOf(*kernel.code), kernels_.size());
    if (added) kernels_.push_back({name, std::move(kernel.code), &entry->first});
    launches.push_back(
        {this,
         entry->second,
         {static_cast<uint32_t>(kernel.blocks), static_cast<uint32_t>(kernel.threads)},
         std::move(kernel.buffers),
         kernel.number});
  }
  return std::make_unique<KernelStep>(std::move(name), std::move(launches));
}

absl::Status KernelSet::Load(const KernelCache& cache, const Cancellation& cancellation) {
  absl::Status status = ParallelFor(static_cast<int>(kernels_.size()), cancellation, [&](int i) {
    const std::unique_ptr<Builder> code = std::move(kernels_[i].code);
    return WithContext(Load(kernels_[i], *code, cache), kernels_[i].name);
  });
  by_text_.clear();
  return status;
}

absl::Status KernelSet::Load(Kernel& kernel, const Builder& code, const KernelCache& cache) const {
  const std::string key = KernelCache::Key({DescribePtxTarget(architecture_), *kernel.text});
  std::optional<std::string> ptx = cache.Find(key);
  if (!ptx) {
    CHORUS_ASSIGN_OR_RETURN(ptx, CompileToPtx(code.module(), architecture_));
    cache.Store(key, *ptx);
  }
  // Profilers show this name.
  std::string symbol = "chorus_" + kernel.name;
  std::ranges::replace_if(symbol, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  absl::StrReplaceAll({{kKernelName, symbol}}, &*ptx);
  for (size_t device = 0; device < gpus_.size(); ++device) {
    const size_t first = std::ranges::find(gpus_, gpus_[device]) - gpus_.begin();
    CUfunction function = first < device ? kernel.functions[first] : nullptr;
    if (function == nullptr) {
      CHORUS_ASSIGN_OR_RETURN(kernel.modules.emplace_back(),
                              cuda::Module::Load(gpus_[device], *ptx));
      CHORUS_ASSIGN_OR_RETURN(function, kernel.modules.back()->Kernel(symbol));
    }
    kernel.functions.push_back(function);
  }
  return absl::OkStatus();
}

}  // namespace chorus::compile
