#include "chorus/runtime/compile/cuda/kernel_writer.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/gpu_ir.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {
namespace {

bool OverlapsAny(const plan::Slice& a, const Slices& others) {
  return std::ranges::any_of(others, [&](const plan::Slice& b) {
    return a.allocation == b.allocation && a.offset < b.offset + b.size &&
           b.offset < a.offset + a.size;
  });
}

// These let LLVM merge neighbouring accesses, and read through the non-coherent cache.
void DescribeBuffer(Builder& builder, int parameter, bool exclusive) {
  builder.AddParameterAttribute(parameter, "align", kVectorAlignment);
  if (exclusive) builder.AddParameterAttribute(parameter, "noalias");
}

}  // namespace

KernelWriter::KernelWriter(const hlo::Instruction& instruction, const plan::Plan& plan,
                           int architecture)
    : instruction_(instruction),
      architecture_(architecture),
      operands_(OperandSlices(instruction, plan)),
      results_(plan.slices(instruction).begin(), plan.slices(instruction).end()),
      scratch_(plan.scratch(instruction)) {}

plan::Slice KernelWriter::TakeScratch(int64_t bytes) {
  const plan::Slice part = {scratch_.allocation, scratch_.offset, bytes};
  scratch_.offset += ScratchPart(bytes);
  return part;
}

void KernelWriter::AddBlocks(int64_t blocks, const Arguments& arguments,
                             absl::FunctionRef<void(const Parameters&)> body) {
  const Target target = {.math_prefix = "__nv_", .converts_bf16 = architecture_ >= 80};
  WrittenKernel kernel = {std::make_unique<Builder>(target), blocks, kBlockThreads, arguments.reads,
                          arguments.number};
  kernel.buffers.insert(kernel.buffers.end(), arguments.writes.begin(), arguments.writes.end());
  std::vector<Type> types(kernel.buffers.size(), kPointer);
  types.push_back(kInt64);

  Builder& builder = *kernel.code;
  const int reads = static_cast<int>(arguments.reads.size());
  LLVMValueRef function = builder.Function(kKernelName, {}, types, [&](const Values& values) {
    for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
      DescribeBuffer(
          builder, i,
          !OverlapsAny(kernel.buffers[i], i < reads ? arguments.writes : arguments.reads));
    }
    body({builder,
          {values.begin(), values.begin() + reads},
          {values.begin() + reads, values.end() - 1},
          values.back()});
    return Value();
  });
  LLVMSetFunctionCallConv(function, LLVMPTXKernelCallConv);
  kernels_.push_back(std::move(kernel));
}

// Each range begins with a warp, so that no warp diverges.
void KernelWriter::AddRanges(const Arguments& arguments, const std::vector<Range>& ranges) {
  const auto padded = [](const Range& range) {
    return CeilDivide(range.count, kWarpSize) * kWarpSize;
  };
  int64_t count = 0;
  for (const Range& range : ranges) count += padded(range);
  if (count == 0) return;
  const int64_t threads = std::min(count, kBlockThreads);
  AddBlocks(CeilDivide(count, threads), arguments, [&](const Parameters& parameters) {
    Builder& b = parameters.builder;
    const Value thread = BlockInGrid(b) * threads + ThreadInBlock(b);
    int64_t first = 0;
    for (const Range& range : ranges) {
      if (range.count == 0) continue;
      const Value item = thread - first;
      // The test also tells LLVM the range, so that it can divide in 32 bits.
      b.If(UnsignedLess(item, range.count), [&] { range.body(parameters, b.Pin(item)); });
      first += padded(range);
    }
  });
  kernels_.back().threads = threads;
}

}  // namespace chorus::compile
