#pragma once

// The fusions that contractions.h makes, as their steps and their generated code see them.

#include <string_view>

#include "chorus/runtime/compile/host/choose_routine.h"
#include "chorus/runtime/compile/host/contraction_analysis.h"

namespace chorus::compile {

struct OutlinedContraction {
  OutlinedContraction(AtomPool& atoms, const hlo::Instruction& fusion);

  std::string_view routine;
  /// Null, or the root: a fusion of elementwise operations, one of whose operands is the sums.
  const hlo::Instruction* epilogue;
  /// The product, or its transpose.
  const hlo::Instruction& sums;
  const hlo::Instruction& product;
  ContractionLoops loops;
  ContractionLoops::Source a, b;
  /// Whether generated code computes `b`.
  bool produced = false;
  Contraction shape;
};

/// Whether each element of an operand has its neighbour in depth right after it, at an even offset.
bool IsStoredInPairs(const ContractionLoops& loops, const ContractionLoops::Source& source);

}  // namespace chorus::compile
