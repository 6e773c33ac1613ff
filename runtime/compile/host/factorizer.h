#pragma once

// Factorisations of one matrix by Householder reflections. Matrices are stored by columns, and the
// operands and results are those that passes/factorizations.h describes.

#include <cstddef>

#include "chorus/runtime/compile/host/row_operations.h"
#include "chorus/runtime/compile/passes/factorizations.h"

namespace chorus::compile {

struct FactorizationShape {
  Factorization kind;
  /// Of the operand.
  int64_t rows, columns;
  /// How many columns Q, U or the eigenvectors have; 0 if only values are wanted.
  int64_t vectors;
  /// How many scales the reflectors have.
  int64_t reflectors;
};

template <class T>
class Factorizer {
 public:
  /// `scratch` is aligned to 64 and has scratch_bytes(), which may be asked with none.
  Factorizer(const FactorizationShape& shape, RowOperations<T> operations, std::byte* scratch);

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void Qr(const T* a, T* factors, T* scales);
  void MultiplyReflectors(const T* factors, const T* scales, T* q);
  /// These two give NaNs for a matrix that is not finite.
  void SymmetricEigen(const T* a, T* values, T* vectors);
  void SingularValues(const T* a, T* values, T* left, T* right);

 private:
  /// An orthogonal matrix, with the rotations that have yet to be applied to it.
  struct Basis {
    Rows<T> vectors;
    /// The part of `vectors` that rotations change.
    Rows<T> rotated;
    Rotation<T>* pending = nullptr;
    int64_t pending_count = 0;
  };

  double LoadScaled(const T* a);
  void Record(Basis& basis, int64_t row, double c, double s);
  void Flush(Basis& basis);
  void ReflectBack(Rows<T> vectors, Rows<T> reflectors, const T* scales, int64_t count,
                   bool from_identity);
  void SortValues(bool falling);

  int64_t rows_, columns_, reflectors_;
  RowOperations<T> operations_;
  int64_t scratch_bytes_ = 0, most_pending_;
  /// The matrix's columns, which become the reflectors from the left, and those from the right.
  Rows<T> work_, right_reflectors_;
  Basis left_, right_;
  T *left_scales_, *right_scales_, *sum_;
  double *diagonal_, *beside_;
  int64_t* order_;
};

extern template class Factorizer<float>;
extern template class Factorizer<double>;

}  // namespace chorus::compile
