#include "chorus/runtime/compile/planning.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/cuda_backend.h"
#include "chorus/runtime/compile/host/host_backend.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/pipeline.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::compile {
namespace {

int FewestReplicas(const ReplicaProgram& program) {
  const int stated = program.signature.replica_count;
  return stated != 0 ? stated : ChooseReplicaCount(*program.module, 1);
}

absl::StatusOr<PlannedModule> PlanWith(Backend& backend, ReplicaProgram program) {
  CHORUS_ASSIGN_OR_RETURN(
      plan::Plan plan,
      OptimizeAndPlan(*program.module, backend, FewestReplicas(program), {}, nullptr, nullptr));
  return PlannedModule{std::move(program.module), std::move(plan)};
}

}  // namespace

absl::StatusOr<PlannedModule> PlanForHost(std::string_view text) {
  CHORUS_ASSIGN_OR_RETURN(ReplicaProgram program, ReadProgram(text));
  const int threads = std::max(1, UsableCores() / std::max(FewestReplicas(program), 1));
  return PlanWith(*MakeHostBackend({.threads = threads}), std::move(program));
}

absl::StatusOr<PlannedModule> PlanForCuda([[maybe_unused]] std::string_view text) {
#ifdef CHORUS_HAS_CUDA
  CHORUS_ASSIGN_OR_RETURN(ReplicaProgram program, ReadProgram(text));
  // The user's kernels are not known here, so any may be among them.
  KernelRegistry kernels;
  for (const hlo::Computation* computation : program.module->computations()) {
    for (const hlo::Instruction* call : computation->instructions()) {
      if (call->opcode() == hlo::Opcode::kCustomCall) kernels[call->attributes().target];
    }
  }
  CHORUS_RETURN_IF_ERROR(CheckSupport(*program.module, &kernels, program.refusals));
  const std::unique_ptr<CudaBackend> backend = MakeCudaBackend({}, KernelCache(), false);
  CHORUS_ASSIGN_OR_RETURN(PlannedModule planned, PlanWith(*backend, std::move(program)));
  planned.cuda_work = backend->CountWork(planned.plan);
  return planned;
#else
  return Unimplemented("Chorus was built without CUDA");
#endif
}

}  // namespace chorus::compile
