#pragma once

// The vectorised updates of dense rows from which factorisations are made.

#include <cstdint>
#include <span>

namespace chorus::compile {

/// Rows of `width` elements, which is a multiple of 64 bytes. Padding holds zeros.
template <class T>
struct Rows {
  T* operator[](int64_t row) const { return data + row * stride; }
  Rows Range(int64_t first, int64_t end) const {
    return {(*this)[first], end - first, width, stride};
  }
  Rows From(int64_t first) const { return Range(first, count); }

  T* data = nullptr;
  int64_t count = 0, width = 0, stride = 0;
};

/// Turns x and y, the rows `row` and `row + 1`, into c x + s y and c y - s x.
template <class T>
struct Rotation {
  int64_t row;
  T c, s;
};

template <class T>
struct RowOperations {
  /// Applies I - scales[j] v v' to each row, where v is reflectors[j] and is zero before column j,
  /// for j from `first` to `last` inclusive, upwards or downwards.
  void Reflect(Rows<T> rows, Rows<T> reflectors, const T* scales, int64_t first,
               int64_t last) const;
  void Rotate(Rows<T> rows, std::span<const Rotation<T>> rotations) const;
  /// Sets `sum` to the sum of weights[i] rows[i], from `column` on, and to zero before it.
  void Combine(Rows<T> rows, int64_t column, const T* weights, T* sum) const;
  /// Subtracts a[i] b + c[i] d from each rows[i]. `b` and `d` are zero before `column`, and `c`
  /// may be null.
  void SubtractOuter(Rows<T> rows, int64_t column, const T* a, const T* b, const T* c,
                     const T* d) const;

  int vector_bytes = 16;
  int threads = 1;
};

extern template struct RowOperations<float>;
extern template struct RowOperations<double>;

}  // namespace chorus::compile
