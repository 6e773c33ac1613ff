#pragma once

// Implicit QR iterations on matrices of two diagonals: `d` is the main one, and `e` the next.
//
// Both expect a matrix whose norm is not far from 1, and stop at the relative precision `epsilon`.
// They leave the values in `d`, in no order, and return false if they do not converge.

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <span>

namespace chorus::compile {

/// Receives each Rotation of the vectors, which are rows.
using RotationSink = absl::FunctionRef<void(int64_t row, double c, double s)>;

/// The eigenvalues of a symmetric tridiagonal matrix.
bool DiagonalizeTridiagonal(std::span<double> d, double* e, double epsilon, RotationSink rotate);

/// The singular values, with either sign, of an upper bidiagonal matrix.
bool DiagonalizeBidiagonal(std::span<double> d, double* e, double epsilon, RotationSink left,
                           RotationSink right);

}  // namespace chorus::compile
