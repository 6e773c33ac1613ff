#pragma once

// Passes that let one launch do the work of several fusions.

#include <unordered_map>

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// Merges fusions that go over the same rows or elements into one with several outputs: the parts
/// of a softmax or a norm, what comes before and after them, and the updates of an optimiser.
void MergeKernels(hlo::Computation& computation);

/// Puts small, independent loops into fusions for WriteBatch.
void BatchKernels(hlo::Computation& computation);

/// What `x` is a chain of bitcasts of, or itself.
inline Op BeforeBitcasts(Op x) {
  return x->opcode() == hlo::Opcode::kBitcast ? BeforeBitcasts(x->operand(0)) : x;
}

/// What each instruction must come after: its operands, seen through bitcasts, and for a side
/// effect or a collective also the one before it.
inline std::unordered_map<Op, Ops> Prerequisites(const Ops& post_order) {
  std::unordered_map<Op, Ops> prerequisites;
  Op last_effect = nullptr;
  for (const Op x : post_order) {
    Ops& before = prerequisites[x] = x->control_predecessors();
    for (const Op operand : x->operands()) before.push_back(BeforeBitcasts(operand));
    if (!x->HasSideEffect() && !hlo::IsCollective(x->opcode())) continue;
    if (last_effect != nullptr) before.push_back(last_effect);
    last_effect = x;
  }
  return prerequisites;
}

}  // namespace chorus::compile
