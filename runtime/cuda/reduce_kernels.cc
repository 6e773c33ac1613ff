#include "chorus/runtime/cuda/reduce_kernels.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {
namespace {

using enum ElementType;

constexpr ElementType kTypes[] = {kS8,  kS16, kS32, kS64,  kU8,  kU16,
                                  kU32, kU64, kF16, kBF16, kF32, kF64};
constexpr uint32_t kThreads = 256;

struct Arguments {
  uint64_t count;
  uint32_t reduction;
  uint32_t input_count;
  uint64_t output_count;
  void* inputs[ReduceKernels::kMaxArrays];
  void* outputs[ReduceKernels::kMaxArrays];
};
static_assert(offsetof(Arguments, inputs) == 24 && offsetof(Arguments, outputs) == 1048 &&
              sizeof(Arguments) == 2072);

// The kernel is limited by memory, so it takes the reduction as an argument at no cost.
// LOAD reads [%address] into %x, COMBINE folds %x into %total, and NARROW and STORE write that.
constexpr char kKernel[] = R"(
.visible .entry NAME(.param .align 8 .b8 arguments[2072]) .maxntid 256, 1, 1 {
  .reg .pred %p, %is<7>;
  .reg .b16 %half;
  .reg .b32 %r<4>, %reduction;
  .reg .b64 %i, %step, %count, %offset, %address, %slot, %first, %inputs_end, %outputs_end;
  .reg .BITS %x, %total, %other;
  ld.param.u64 %count, [arguments];
  ld.param.u32 %reduction, [arguments+8];
  ld.param.u32 %r0, [arguments+12];
  ld.param.u64 %outputs_end, [arguments+16];
  mov.u64 %first, arguments;
  mad.wide.u32 %inputs_end, %r0, 8, %first;
  mad.lo.u64 %outputs_end, %outputs_end, 8, %first;
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %ntid.x;
  mov.u32 %r2, %tid.x;
  mov.u32 %r3, %nctaid.x;
  cvt.u64.u32 %i, %r2;
  mad.wide.u32 %i, %r0, %r1, %i;
  mul.wide.u32 %step, %r3, %r1;
SELECTORS
next_element:
  setp.ge.u64 %p, %i, %count;
  @%p ret;
  mul.lo.u64 %offset, %i, WIDTH;
  mov.u64 %slot, %first;
  ld.param.u64 %address, [%slot+24];
  add.u64 %address, %address, %offset;
  LOAD
  mov.BITS %total, %x;
next_input:
  add.u64 %slot, %slot, 8;
  setp.eq.u64 %p, %slot, %inputs_end;
  @%p bra reduced;
  ld.param.u64 %address, [%slot+24];
  add.u64 %address, %address, %offset;
  LOAD
  COMBINE
  bra next_input;
reduced:
  NARROW
  mov.u64 %slot, %first;
next_output:
  ld.param.u64 %address, [%slot+1048];
  add.u64 %address, %address, %offset;
  STORE
  add.u64 %slot, %slot, 8;
  setp.ne.u64 %p, %slot, %outputs_end;
  @%p bra next_output;
  add.u64 %i, %i, %step;
  bra next_element;
}
)";

// %isN is set for the N-th Reduction.
constexpr char kCombineIntegers[] = R"(@%is0 add.MATH %total, %total, %x;
  @%is1 mul.lo.MATH %total, %total, %x;
  @%is2 min.MATH %total, %total, %x;
  @%is3 max.MATH %total, %total, %x;
  @%is4 and.BITS %total, %total, %x;
  @%is5 or.BITS %total, %total, %x;
  @%is6 xor.BITS %total, %total, %x;)";
static_assert(static_cast<int>(Reduction::kMax) == 3 && static_cast<int>(Reduction::kXor) == 6);

// min and max drop a NaN, so the sum brings it back.
constexpr char kCombineFloats[] = R"(setp.nan.MATH %p, %total, %x;
  add.rn.MATH %other, %total, %x;
  @%is1 mul.rn.MATH %total, %total, %x;
  @%is2 min.MATH %total, %total, %x;
  @%is3 max.MATH %total, %total, %x;
  or.pred %p, %p, %is0;
  @%p mov.BITS %total, %other;)";

// Rounds to nearest even by hand, since the instruction for it needs sm_80.
constexpr char kNarrowToBF16[] = R"(setp.nan.f32 %p, %total, %total;
  bfe.u32 %other, %total, 16, 1;
  add.u32 %other, %other, 0x7FFF;
  add.u32 %other, %other, %total;
  shr.u32 %other, %other, 16;
  selp.b32 %total, 0x7FC0, %other, %p;)";

std::string KernelName(ElementType type) { return Cat("reduce_", Name(type)); }

std::string KernelText(ElementType type) {
  const int bits = BitWidth(type);
  const int register_bits = std::max(bits, 32);
  std::string load = Cat("ld.global.", IsSigned(type) ? "s" : "b", bits, " %x, [%address];");
  std::string narrow;
  std::string store = Cat("st.global.b", bits, " [%address], %total;");
  if (type == kF16) {
    load = "ld.global.b16 %half, [%address]; cvt.f32.f16 %x, %half;";
    narrow = "cvt.rn.f16.f32 %half, %total;";
    store = "st.global.b16 [%address], %half;";
  } else if (type == kBF16) {
    load += " shl.b32 %x, %x, 16;";
    narrow = kNarrowToBF16;
  }
  std::string selectors;
  for (int n = 0; n < 7; ++n) selectors += Cat("  setp.eq.u32 %is", n, ", %reduction, ", n, ";\n");
  const std::string text =
      absl::StrReplaceAll(kKernel, {{"NAME", KernelName(type)},
                                    {"WIDTH", Cat(bits / 8)},
                                    {"SELECTORS", selectors},
                                    {"LOAD", load},
                                    {"COMBINE", IsFloat(type) ? kCombineFloats : kCombineIntegers},
                                    {"NARROW", narrow},
                                    {"STORE", store}});
  const char* letter = IsFloat(type) ? "f" : IsSigned(type) ? "s" : "u";
  return absl::StrReplaceAll(
      text, {{"BITS", Cat("b", register_bits)}, {"MATH", Cat(letter, register_bits)}});
}

}  // namespace

std::string ReduceKernels::Ptx() {
  std::string ptx = ".version 7.0\n.target sm_70\n.address_size 64\n";
  for (const ElementType type : kTypes) ptx += KernelText(type);
  return ptx;
}

absl::StatusOr<std::shared_ptr<const ReduceKernels>> ReduceKernels::Load(std::shared_ptr<Gpu> gpu) {
  auto kernels = std::make_shared<ReduceKernels>();
  CHORUS_ASSIGN_OR_RETURN(kernels->module_, Module::Load(std::move(gpu), Ptx()));
  for (const ElementType type : kTypes) {
    CHORUS_ASSIGN_OR_RETURN(kernels->kernels_[static_cast<size_t>(type)],
                            kernels->module_->Kernel(KernelName(type)));
  }
  return kernels;
}

absl::Status ReduceKernels::Check(ElementType type, Reduction reduction) {
  const bool known = type == kPred || std::ranges::count(kTypes, type) > 0;
  if (known && (!IsFloat(type) || reduction <= Reduction::kMax)) return absl::OkStatus();
  return Unimplemented("collectives do not support this reduction of ", Name(type));
}

absl::Status ReduceKernels::Reduce(CommandQueue& queue, ElementType type, Reduction reduction,
                                   int64_t size, std::span<void* const> inputs,
                                   std::span<void* const> outputs) const {
  if (inputs.size() > kMaxArrays || outputs.size() > kMaxArrays) {
    return Unimplemented("CUDA devices reduce over at most ", kMaxArrays, " replicas");
  }
  if (size == 0) return absl::OkStatus();
  if (type == kPred && reduction == Reduction::kSum) reduction = Reduction::kOr;
  Arguments arguments = {.count = static_cast<uint64_t>(size / HostByteWidth(type)),
                         .reduction = static_cast<uint32_t>(reduction),
                         .input_count = static_cast<uint32_t>(inputs.size()),
                         .output_count = outputs.size()};
  std::ranges::copy(inputs, arguments.inputs);
  std::ranges::copy(outputs, arguments.outputs);
  const uint64_t full_device = 32 * GpuOf(queue.executor())->properties().multiprocessors;
  const uint64_t blocks = std::min((arguments.count + kThreads - 1) / kThreads, full_device);
  void* pointers[] = {&arguments};
  return Launch(queue, kernels_[static_cast<size_t>(type == kPred ? kU8 : type)],
                {static_cast<uint32_t>(blocks), kThreads}, pointers);
}

}  // namespace chorus::cuda
