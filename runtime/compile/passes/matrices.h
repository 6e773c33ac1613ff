#pragma once

// Dense factorisations written in HLO, so that they run on every platform. A matrix is an array of
// [batch, rows, columns], and a vector one of [batch, size].

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

Op Transposed(Op matrix);
/// The symmetric matrix with the lower triangle of `a`.
Op Symmetric(Op a);

/// The upper triangular U with U'U = a, from the upper triangle of `a`. NaN if there is none.
Op Cholesky(Op a);
/// The x with a x = b, from the lower triangle of `a`.
Op SolveLower(Op a, Op b, bool unit_diagonal);

// These give what LAPACK's routines of the names in brackets do.

/// For the matrix of those three diagonals: the three diagonals of U in the same places, the x with
/// a x = b, and the s32 number of the first pivot that is zero, or 0 [gtsv]. If it `perturbs`, tiny
/// pivots are enlarged so that x is finite.
Ops SolveTridiagonal(Op below, Op diagonal, Op above, Op b, bool perturbs);
/// The factors and the s32 row swaps, counted from 1 [getrf].
Ops FactorLu(Op a);
/// The factors and the reflectors' scales [geqrf].
Ops FactorQr(Op a);
/// The first `columns` columns of Q, from the results of FactorQr [orgqr].
Op MultiplyReflectors(Op factors, Op scales, int64_t columns);
/// The eigenvectors as columns, and the rising eigenvalues, from the lower triangle [syevd].
Ops SymmetricEigen(Op a);
/// The falling singular values, U and V' [gesdd].
Ops SingularValues(Op a, bool full_matrices);

}  // namespace chorus::compile
