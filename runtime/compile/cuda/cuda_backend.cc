#include "chorus/runtime/compile/cuda/cuda_backend.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/graph_step.h"
#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/cuda/library.h"
#include "chorus/runtime/compile/index/access.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

constexpr size_t kMaxConcatenated = 128;

/// How an instruction becomes kernels.
struct Scheme {
  void (*write)(KernelWriter&) = nullptr;
  int64_t (*scratch_bytes)(const Instruction&) = nullptr;
};

Scheme SchemeOf(const Instruction& instruction) {
  if (instruction.opcode() == kSort) return {WriteSort, SortScratchBytes};
  if (instruction.opcode() != kFusion) return {};
  if (instruction.attributes().fusion_kind == hlo::FusionKind::kCustom) return {WriteRepair};
  const Instruction& root = *instruction.callee()->root();
  if (!IsStoredInPieces(root)) {
    return IsCooperativeFold(instruction) ? Scheme{WriteCooperativeFold, FoldScratchBytes}
                                          : Scheme{WriteLoop};
  }
  switch (root.opcode()) {
    case kScatter:
      return {WriteScatter, ScatterScratchBytes};
    case kDynamicUpdateSlice:
      return {WriteUpdateInPlace};
    case kConcatenate:
      return {WriteConcatenation};
    default:
      return {WriteScan};
  }
}

Op TopKAsSort(Op top) {
  const Op input = top->operand(0);
  const int64_t dim = input->shape().rank() - 1;
  const Op positions = Iota(*top->parent(), input->shape().WithType(ElementType::kS32), dim);
  const ElementType type = input->shape().type();
  hlo::Computation& order = *top->parent()->parent()->AddComputation("top_k_order");
  for (const ElementType each : {type, type, ElementType::kS32, ElementType::kS32}) {
    order.AddParameter(Shape(each));
  }
  order.set_root(Compare(top->attributes().largest ? hlo::Direction::kGt : hlo::Direction::kLt,
                         order.parameter(0), order.parameter(1)));
  if (IsFloat(type))
    order.root()->mutable_attributes().compare_type = hlo::CompareType::kTotalOrder;
  const Op sorted =
      top->parent()->Add(kSort, Shape::Tuple({input->shape(), positions->shape()}),
                         {input, positions}, {.dimensions = {dim}, .is_stable = true}, {&order});
  sorted->set_name(top->name());
  return MapLeaves(sorted,
                   [&](Op leaf, int64_t) { return Slice(leaf, dim, 0, top->attributes().k); });
}

// A kernel's parameters are limited, and each operand adds a branch to it.
Op ConcatenateInStages(Ops parts, int64_t dim) {
  while (parts.size() > kMaxConcatenated) {
    Ops joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto end = first + std::min<size_t>(kMaxConcatenated, parts.end() - first);
      joined.push_back(Concatenate({first, end}, dim));
      first = end;
    }
    parts = std::move(joined);
  }
  return Concatenate(parts, dim);
}

Gpus GpusOf(const CompileTarget& target) {
  Gpus gpus;
  for (const auto& executor : target.executors) gpus.push_back(cuda::GpuOf(*executor));
  return gpus;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const CompileTarget& target, KernelCache cache)
      : gpus_(GpusOf(target)), cache_(std::move(cache)), kernels_(gpus_) {
    libraries_.push_back(MakeCublas(gpus_));
#ifdef CHORUS_HAS_CUDNN
    libraries_.push_back(MakeCudnn(gpus_));
#endif
  }

  // This is also what cuBLAS and cuDNN need for their tensor cores.
  int64_t alignment() const override { return kVectorAlignment; }

  absl::Status Lower(hlo::Module& module) override {
    for (hlo::Computation* computation : GlobalComputations(module)) {
      for (const Op instruction : computation->PostOrder()) {
        if (instruction->opcode() == kTopK) {
          Replace(instruction, TopKAsSort(instruction));
        } else if (instruction->opcode() == kConcatenate &&
                   instruction->operands().size() > kMaxConcatenated) {
          Replace(instruction,
                  ConcatenateInStages(instruction->operands(), instruction->dimensions()[0]));
        }
        for (const auto& library : libraries_) {
          if (!instruction->removed()) library->Lower(*instruction);
        }
      }
    }
    return absl::OkStatus();
  }

  FusionOptions fusion_options() const override {
    return {.nest_reductions = false,
            .side_outputs = false,
            .stage_rows = false,
            .is_library_call = [this](const Instruction& i) { return LibraryFor(i) != nullptr; }};
  }

  // Only in a plain loop does no thread read what another one writes.
  bool MayShare(const Instruction& user, const hlo::LeafAlias& pair) override {
    const Scheme scheme = SchemeOf(user);
    return (scheme.write == nullptr || scheme.write == WriteLoop) &&
           plan::MayShareByDefault(user, pair);
  }

  int64_t ScratchBytes(const Instruction& instruction) override {
    if (const Library* library = LibraryFor(instruction)) return library->ScratchBytes(instruction);
    const Scheme scheme = SchemeOf(instruction);
    return scheme.scratch_bytes == nullptr ? 0 : scheme.scratch_bytes(instruction);
  }

  absl::StatusOr<StepPtr> MakeStep(const Instruction& instruction,
                                   const plan::Plan& plan) override {
    allocations_ = plan.allocations().size();
    if (const Library* library = LibraryFor(instruction))
      return library->MakeStep(instruction, plan);
    const Scheme scheme = SchemeOf(instruction);
    if (scheme.write == nullptr) {
      return Unimplemented(instruction.opcode_name(), " does not run on CUDA devices");
    }
    KernelWriter writer(instruction, plan);
    scheme.write(writer);
    return kernels_.MakeStep(instruction.name(), writer.Take());
  }

  Steps Arrange(Steps steps) override {
    if (allocations_ == 0) return steps;  // There are only copies so far.
    return GroupIntoGraphs(std::move(steps), gpus_, allocations_);
  }

  absl::Status Finish(const Cancellation& cancellation) override {
    return kernels_.Load(cache_, cancellation);
  }

 private:
  const Library* LibraryFor(const Instruction& instruction) const {
    for (const auto& library : libraries_) {
      if (library->Claims(instruction)) return library.get();
    }
    return nullptr;
  }

  const Gpus gpus_;
  const KernelCache cache_;
  KernelSet kernels_;
  std::vector<std::unique_ptr<Library>> libraries_;
  size_t allocations_ = 0;
};

}  // namespace

std::unique_ptr<Backend> MakeCudaBackend(const CompileTarget& target, KernelCache cache) {
  return std::make_unique<CudaBackend>(target, std::move(cache));
}

}  // namespace chorus::compile
