#include "chorus/runtime/compile/cuda/count_work.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/ptx_compiler.h"
#include "chorus/runtime/compile/dump.h"
#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/loop_counter.h"
#include "chorus/runtime/compile/steps/step_work.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// Counts stop growing here, well before they would overflow.
constexpr double kMostCounted = 4e18;

int64_t Capped(double count) { return static_cast<int64_t>(std::min(count, kMostCounted)); }

void Add(CudaWork& total, const CudaWork& part, int64_t times = 1) {
  for (const auto field : {&CudaWork::launches, &CudaWork::library_calls, &CudaWork::kernel_bytes,
                           &CudaWork::generated_product_flops, &CudaWork::copied_bytes}) {
    total.*field += Capped(static_cast<double>(part.*field) * static_cast<double>(times));
    total.*field = std::min(total.*field, Capped(kMostCounted));
  }
}

double ProductFlops(const Instruction& x) {
  if (x.opcode() == kDot || x.opcode() == kConvolution)
    return 2 * static_cast<double>(x.shape().element_count()) *
           static_cast<double>(Product(FoldSizes(x)));
  double flops = 0;
  if (x.opcode() == kFusion) {
    for (const Instruction* member : x.callee()->instructions()) flops += ProductFlops(*member);
  }
  return flops;
}

}  // namespace

CudaWork WorkOfKernels(KernelWriter& writer) {
  const Instruction& instruction = writer.instruction();
  const std::vector<WrittenKernel> kernels = writer.Take();
  for (size_t i = 0; Dumping() && i < kernels.size(); ++i) {
    const auto ptx = CompileToPtx(kernels[i].code->module(), kPlannedArchitecture);
    if (ptx.ok())
      Dump(Cat("kernel-", instruction.id(), "-", i, ".ptx"),
           Cat("// ", instruction.name(), "\n", *ptx));
  }
  if (kernels.empty()) return {};
  // A repair reads the result of cuDNN, and computes only what is not finite there.
  if (instruction.attributes().fusion_kind == hlo::FusionKind::kCustom)
    return {.launches = 1, .kernel_bytes = instruction.shape().device_bytes()};
  return {.launches = std::ssize(kernels),
          .kernel_bytes = DescribeWork(instruction).bytes + writer.extra_traffic(),
          .generated_product_flops = Capped(ProductFlops(instruction))};
}

CudaWork TotalWork(const hlo::Computation& computation,
                   absl::FunctionRef<CudaWork(const Instruction&)> of_step) {
  CudaWork total;
  for (const Instruction* step : computation.instructions()) {
    if (step->opcode() == kWhile) {
      const std::optional<int64_t> trips = RecordedTripCount(*step);
      if (!trips) Add(total, TotalWork(*step->while_condition(), of_step));
      Add(total, TotalWork(*step->while_body(), of_step), trips.value_or(1));
    } else if (step->opcode() == kConditional) {
      std::vector<CudaWork> branches;
      for (const hlo::Computation* branch : step->callees())
        branches.push_back(TotalWork(*branch, of_step));
      Add(total, std::ranges::max(branches, {}, [](const CudaWork& work) {
            return work.launches + work.library_calls;
          }));
    } else if (step->opcode() == kCopy) {
      Add(total, {.copied_bytes = step->shape().device_bytes()});
    } else if (!plan::IsFree(*step) && step->shape().device_bytes() > 0) {
      Add(total, of_step(*step));
    }
  }
  return total;
}

}  // namespace chorus::compile
