#pragma once

// Runs the fusions that contractions.h makes.

#include <map>

#include "chorus/runtime/compile/computation_set.h"
#include "chorus/runtime/compile/host/jit.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

/// Serves one compilation.
class ContractionSteps {
 public:
  ContractionSteps(const Processor& processor, int threads, int devices, Jit& jit)
      : processor_(processor), threads_(threads), devices_(devices), jit_(jit) {}

  int64_t ScratchBytes(const hlo::Instruction& fusion) const;
  StepPtr Make(const hlo::Instruction& fusion, const plan::Plan& plan);

  /// Tells each contraction among `steps` whose weights come next, or else that they stay cached.
  void Chain(const Steps& steps) const;

 private:
  // Equal computations share their code, unless they differ in `detail`.
  const Jit::Function* Generate(const hlo::Computation& fused, int64_t detail, double size,
                                Jit::Generator generator);

  const Processor& processor_;
  int threads_, devices_;
  Jit& jit_;
  ComputationSet distinct_;
  std::map<std::pair<const hlo::Computation*, int64_t>, const Jit::Function*> functions_;
};

}  // namespace chorus::compile
