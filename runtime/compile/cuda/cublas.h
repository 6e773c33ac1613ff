#pragma once

#include <deque>
#include <optional>
#include <unordered_map>

#include "chorus/runtime/compile/cuda/gemm_step.h"

namespace chorus::compile {

/// Gives products of matrices to cuBLAS.
///
/// A batch that no single stride describes is given as a table of addresses. One kernel writes the
/// tables of many products.
class Cublas final : public Library {
 public:
  /// Without GPUs it lowers as though cuBLAS had started, and its steps cannot run.
  Cublas(Gpus gpus, int architecture, bool allow_tf32)
      : handles_(std::move(gpus)), architecture_(architecture), allow_tf32_(allow_tf32) {}

  void Lower(hlo::Instruction& instruction) override;
  bool Claims(const hlo::Instruction& call) const override;
  int64_t ScratchBytes(const hlo::Instruction& call) const override;
  StepPtr MakeStep(const hlo::Instruction& call, const plan::Plan& plan) const override;

  static bool IsAddressTable(const hlo::Instruction& instruction);
  void WriteAddressTable(KernelWriter& writer, const plan::Plan& plan) const;

 private:
  /// What the products of one computation share.
  struct Place {
    std::optional<LoopCounter> counter;
    Op table = nullptr;
  };

  Place& PlaceOf(const hlo::Computation& computation);
  void Call(Op dot, const GemmForm& form);

  CublasHandles handles_;
  const int architecture_;
  const bool allow_tf32_;
  std::unordered_map<const hlo::Computation*, Place> places_;
  /// By the attribute k of their calls.
  std::deque<GemmCall> calls_;
};

}  // namespace chorus::compile
