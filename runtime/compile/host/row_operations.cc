#include "chorus/runtime/compile/host/row_operations.h"

#include <algorithm>
#include <cstdlib>

#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {
namespace {

// Independent sums in flight, which hide the latency of each.
constexpr int kTogether = 4;
constexpr int64_t kElementsPerThread = 32768;

// Calls `body(first, end)` on shares of `units`, which touch `elements` in all.
template <class Body>
void Share(int threads, int64_t units, int64_t elements, const Body& body) {
  const auto parts =
      static_cast<int>(std::min<int64_t>({threads, units, elements / kElementsPerThread}));
  if (parts <= 1) return body(0, units);
  RunParts(parts, parts,
           [&](int part, int) { body(units * part / parts, units * (part + 1) / parts); });
}

template <class V, int kRows, class T>
void ReflectSome(Rows<T> rows, const T* v, T scale, int64_t column) {
  typename V::Vector sums[kRows] = {};
  for (int64_t k = column; k < rows.width; k += V::kLanes) {
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) sums[r] += V::At(rows[r] + k) * V::At(v + k);
  }
  T factors[kRows];
  CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) factors[r] = scale * V::Sum(sums[r]);
  for (int64_t k = column; k < rows.width; k += V::kLanes) {
    const typename V::Vector x = V::At(v + k);
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) V::At(rows[r] + k) -= factors[r] * x;
  }
}

// The lower row of one rotation is usually the upper row of the next, and stays in registers.
template <class V, int kVectors, class T>
void RotateStrip(Rows<T> rows, int64_t column, std::span<const Rotation<T>> rotations) {
  for (auto next = rotations.begin(); next != rotations.end();) {
    int64_t row = next->row;
    T* at = rows[row] + column;
    typename V::Vector x[kVectors];
    CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) x[v] = V::At(at + v * V::kLanes);
    for (; next != rotations.end() && next->row == row; ++next, ++row, at += rows.stride) {
      const T c = next->c, s = next->s;
      CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const typename V::Vector y = V::At(at + rows.stride + v * V::kLanes);
        V::At(at + v * V::kLanes) = c * x[v] + s * y;
        x[v] = c * y - s * x[v];
      }
    }
    CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) V::At(at + v * V::kLanes) = x[v];
  }
}

template <class V, int kRows, class T>
void AddSome(Rows<T> rows, int64_t column, const T* weights, T* sum) {
  T factors[kRows];
  std::copy_n(weights, kRows, factors);
  for (int64_t k = column; k < rows.width; k += V::kLanes) {
    typename V::Vector x = V::At(sum + k);
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) x += factors[r] * V::At(rows[r] + k);
    V::At(sum + k) = x;
  }
}

}  // namespace

template <class T>
void RowOperations<T>::Reflect(Rows<T> rows, Rows<T> reflectors, const T* scales, int64_t first,
                               int64_t last) const {
  const int64_t step = first <= last ? 1 : -1, count = std::abs(last - first) + 1;
  const auto reflect = [&](int64_t begin, int64_t end) {
    const Rows<T> own = rows.Range(begin * kTogether, std::min(end * kTogether, rows.count));
    WithVectors<T>(vector_bytes, [&]<class V>(V) {
      for (int64_t row = 0; row < own.count;) {
        const bool several = row + kTogether <= own.count;
        for (int64_t j = first; j != last + step; j += step) {
          if (scales[j] == 0) continue;
          several
              ? ReflectSome<V, kTogether>(own.From(row), reflectors[j], scales[j], j & -V::kLanes)
              : ReflectSome<V, 1>(own.From(row), reflectors[j], scales[j], j & -V::kLanes);
        }
        row += several ? kTogether : 1;
      }
    });
  };
  // One reflector does too little to repay moving rows between caches.
  Share(count > 1 ? threads : 1, (rows.count + kTogether - 1) / kTogether,
        rows.count * (rows.width - first) * count, reflect);
}

template <class T>
void RowOperations<T>::Rotate(Rows<T> rows, std::span<const Rotation<T>> rotations) const {
  constexpr int64_t kLine = 64 / sizeof(T);
  const auto rotate = [&](int64_t begin, int64_t end) {
    WithVectors<T>(vector_bytes, [&]<class V>(V) {
      int64_t column = begin * kLine;
      for (; column + kTogether * V::kLanes <= end * kLine; column += kTogether * V::kLanes) {
        RotateStrip<V, kTogether>(rows, column, rotations);
      }
      for (; column < end * kLine; column += V::kLanes) RotateStrip<V, 1>(rows, column, rotations);
    });
  };
  Share(threads, rows.width / kLine, rows.width * std::ssize(rotations), rotate);
}

template <class T>
void RowOperations<T>::Combine(Rows<T> rows, int64_t column, const T* weights, T* sum) const {
  std::fill_n(sum, rows.width, 0);
  WithVectors<T>(vector_bytes, [&]<class V>(V) {
    int64_t i = 0;
    for (; i + kTogether <= rows.count; i += kTogether) {
      AddSome<V, kTogether>(rows.From(i), column & -V::kLanes, weights + i, sum);
    }
    for (; i < rows.count; ++i) AddSome<V, 1>(rows.From(i), column & -V::kLanes, weights + i, sum);
  });
  std::fill_n(sum, column, 0);
}

template <class T>
void RowOperations<T>::SubtractOuter(Rows<T> rows, int64_t column, const T* a, const T* b,
                                     const T* c, const T* d) const {
  WithVectors<T>(vector_bytes, [=]<class V>(V) {
    const int64_t first = column & -V::kLanes, end = rows.width;
    const T *const x = b, *const y = c == nullptr ? b : d;
    for (int64_t i = 0; i < rows.count; ++i) {
      T* const row = rows[i];
      const T p = a[i], q = c == nullptr ? 0 : c[i];
      for (int64_t k = first; k < end; k += V::kLanes) {
        V::At(row + k) = V::At(row + k) - p * V::At(x + k) - q * V::At(y + k);
      }
    }
  });
}

template struct RowOperations<float>;
template struct RowOperations<double>;

}  // namespace chorus::compile
