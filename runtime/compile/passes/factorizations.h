#pragma once

// The factorisations that a back end may compute itself, in place of the HLO of matrices.h.
//
// Each is a custom call that gives a tuple. Its matrices are transposed, as [batch, columns, rows],
// and in f32 or f64. Vectors that nobody wants have no columns.

#include <cstdint>
#include <optional>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

enum class Factorization : uint8_t {
  /// From a matrix, the factors and the scales of FactorQr.
  kQr,
  /// From those, the first columns of Q.
  kReflectors,
  /// From a whole symmetric matrix, the rising eigenvalues and the eigenvectors.
  kSymmetricEigen,
  /// From a matrix with no more columns than rows, the falling singular values, U and V.
  kSingularValues,
};

std::optional<Factorization> FactorizationOf(const hlo::Instruction& instruction);

}  // namespace chorus::compile
