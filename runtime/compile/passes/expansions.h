#pragma once

// Operations written in simpler HLO, for Expand. Each returns the instruction's replacement.

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// In random_bits.cc. Gives the same bits as XLA.
Op ExpandRandomBits(Op generator);

// In linear_algebra.cc.

/// cholesky, triangular-solve, and the calls to LAPACK that JAX exports for CPUs, if they are known
/// and well formed.
bool IsLinearAlgebra(const hlo::Instruction& instruction);
/// Whether such a call gives its matrices column by column, as LAPACK reads them, or says nothing.
bool HasLapackLayouts(const hlo::Instruction& call);
Op ExpandLinearAlgebra(Op instruction, bool has_factorizations);

}  // namespace chorus::compile
