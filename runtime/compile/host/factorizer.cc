#include "chorus/runtime/compile/host/factorizer.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "chorus/runtime/compile/host/qr_iterations.h"

namespace chorus::compile {
namespace {

// Reflectors are applied this many at a time, and rotations this many sweeps at a time, so that
// what they change stays in the cache.
constexpr int64_t kPanel = 16, kPendingSweeps = 32;

int64_t RoundUp(int64_t x, int64_t unit) { return (x + unit - 1) / unit * unit; }

// The sum of (factor x[i])^2.
template <class T>
double SumOfSquares(const T* x, int64_t count, double factor = 1) {
  double sums[4] = {};
  const auto square = [&](int64_t i) { return (factor * x[i]) * (factor * x[i]); };
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    _Pragma("GCC unroll 4") for (int k = 0; k < 4; ++k) sums[k] += square(i + k);
  }
  for (; i < count; ++i) sums[0] += square(i);
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

template <class T>
double Norm(const T* x, int64_t count) {
  const double sum = SumOfSquares(x, count);
  if (sum > 0x1p-900 && sum < 0x1p900) return std::sqrt(sum);
  const double factor = sum < 1 ? 0x1p600 : 0x1p-600;
  return std::sqrt(SumOfSquares(x, count, factor)) / factor;
}

// Turns `x` into the reflector that clears it after x[head], as LAPACK's larfg does, and returns
// what x[head] then becomes.
template <class T>
double MakeReflector(T* x, int64_t head, int64_t end, T& scale) {
  const double first = x[head], rest = Norm(x + head + 1, end - head - 1);
  std::fill_n(x, head, 0);
  x[head] = 1;
  scale = 0;
  if (rest == 0) return first;
  const double both[] = {first, rest}, result = -std::copysign(Norm(both, 2), first);
  scale = static_cast<T>((result - first) / result);
  const double factor = 1 / (first - result);
  for (int64_t i = head + 1; i < end; ++i) x[i] = static_cast<T>(x[i] * factor);
  return result;
}

template <class T>
void SetIdentity(Rows<T> rows) {
  std::fill_n(rows.data, rows.count * rows.stride, 0);
  for (int64_t i = 0; i < rows.count; ++i) rows[i][i] = 1;
}

template <class T>
void LoadRows(const T* from, int64_t length, Rows<T> to) {
  for (int64_t i = 0; i < to.count; ++i) {
    std::fill(std::copy_n(from + i * length, length, to[i]), to[i] + to.width, 0);
  }
}

template <class T>
void FillNan(T* x, int64_t count) {
  std::fill_n(x, count, std::numeric_limits<T>::quiet_NaN());
}

}  // namespace

template <class T>
Factorizer<T>::Factorizer(const FactorizationShape& shape, RowOperations<T> operations,
                          std::byte* scratch)
    : rows_(shape.rows),
      columns_(shape.columns),
      reflectors_(shape.reflectors),
      operations_(operations),
      most_pending_(kPendingSweeps * shape.columns) {
  const auto take = [&]<class Element>(Element*& array, int64_t count) {
    array = scratch == nullptr ? nullptr : reinterpret_cast<Element*>(scratch + scratch_bytes_);
    scratch_bytes_ += RoundUp(count * sizeof(Element), 64);
  };
  const auto take_rows = [&](Rows<T>& rows, int64_t count, int64_t length) {
    constexpr int64_t kLine = 64 / sizeof(T);
    // An odd number of lines keeps a column from filling one set of the cache.
    rows = {nullptr, count, RoundUp(length, kLine), RoundUp(length, kLine) | kLine};
    take(rows.data, count * rows.stride);
  };
  const bool two_sided = shape.kind == Factorization::kSingularValues;
  const bool rotates =
      shape.vectors > 0 && (two_sided || shape.kind == Factorization::kSymmetricEigen);
  take_rows(work_, columns_, rows_);
  take_rows(left_.vectors, shape.vectors, rows_);
  take_rows(right_reflectors_, two_sided ? columns_ : 0, columns_);
  take_rows(right_.vectors, two_sided && rotates ? columns_ : 0, columns_);
  for (Basis* basis : {&left_, &right_}) {
    take(basis->pending, rotates ? most_pending_ : 0);
    basis->rotated = basis->vectors;
    basis->rotated.width = right_reflectors_.width;
  }
  take(left_scales_, columns_);
  take(right_scales_, columns_);
  take(sum_, work_.width);
  take(diagonal_, columns_);
  take(beside_, columns_);
  take(order_, columns_);
}

template <class T>
void Factorizer<T>::Qr(const T* a, T* factors, T* scales) {
  LoadRows(a, rows_, work_);
  for (int64_t first = 0; first < reflectors_; first += kPanel) {
    const int64_t end = std::min(first + kPanel, reflectors_);
    for (int64_t j = first; j < end; ++j) {
      T* column = std::copy_n(work_[j], j, factors + j * rows_);
      *column = static_cast<T>(MakeReflector(work_[j], j, rows_, scales[j]));
      std::copy(work_[j] + j + 1, work_[j] + rows_, column + 1);
      operations_.Reflect(work_.Range(j + 1, end), work_, scales, j, j);
    }
    operations_.Reflect(work_.From(end), work_, scales, first, end - 1);
  }
  for (int64_t j = reflectors_; j < columns_; ++j)
    std::copy_n(work_[j], rows_, factors + j * rows_);
}

template <class T>
void Factorizer<T>::MultiplyReflectors(const T* factors, const T* scales, T* q) {
  LoadRows(factors, rows_, work_.Range(0, reflectors_));
  for (int64_t j = 0; j < reflectors_; ++j) *std::fill_n(work_[j], j, 0) = 1;
  SetIdentity(left_.vectors);
  ReflectBack(left_.vectors, work_, scales, reflectors_, /*from_identity=*/true);
  for (int64_t j = 0; j < left_.vectors.count; ++j) {
    std::copy_n(left_.vectors[j], rows_, q + j * rows_);
  }
}

template <class T>
void Factorizer<T>::SymmetricEigen(const T* a, T* values, T* vectors) {
  const int64_t n = columns_;
  const double unit = LoadScaled(a);
  for (int64_t j = 0; j + 1 < n; ++j) {
    T* const v = work_[j];
    diagonal_[j] = v[j];
    beside_[j] = MakeReflector(v, j + 1, n, left_scales_[j]);
    const T scale = left_scales_[j];
    if (scale == 0) continue;
    // Reflecting from both sides subtracts v w' + w v'.
    T* const w = sum_;
    operations_.Combine(work_.From(j + 1), j + 1, v + j + 1, w);
    const T along = std::inner_product(v + j + 1, v + n, w + j + 1, T{0}) * scale / 2;
    for (int64_t i = j + 1; i < n; ++i) w[i] = scale * (w[i] - along * v[i]);
    operations_.SubtractOuter(work_.From(j + 1), j + 1, v + j + 1, w, w + j + 1, v);
  }
  diagonal_[n - 1] = work_[n - 1][n - 1];

  SetIdentity(left_.vectors);
  if (std::isnan(unit) ||
      !DiagonalizeTridiagonal({diagonal_, diagonal_ + n}, beside_,
                              std::numeric_limits<T>::epsilon(),
                              [&](int64_t row, double c, double s) { Record(left_, row, c, s); })) {
    FillNan(values, n);
    return FillNan(vectors, left_.vectors.count * n);
  }
  Flush(left_);
  ReflectBack(left_.vectors, work_, left_scales_, n - 1, /*from_identity=*/false);
  SortValues(/*falling=*/false);
  for (int64_t j = 0; j < n; ++j) values[j] = static_cast<T>(diagonal_[order_[j]] * unit);
  for (int64_t j = 0; j < left_.vectors.count; ++j) {
    std::copy_n(left_.vectors[order_[j]], n, vectors + j * n);
  }
}

template <class T>
void Factorizer<T>::SingularValues(const T* a, T* values, T* left, T* right) {
  const int64_t n = columns_;
  const double unit = LoadScaled(a);
  for (int64_t j = 0; j < n; ++j) {
    diagonal_[j] = MakeReflector(work_[j], j, rows_, left_scales_[j]);
    if (j + 1 == n) break;
    const Rows<T> rest = work_.From(j + 1);
    operations_.Reflect(rest, work_, left_scales_, j, j);
    T* const v = right_reflectors_[j];
    for (int64_t i = j + 1; i < n; ++i) v[i] = work_[i][j];
    std::fill(v + n, v + right_reflectors_.width, 0);
    beside_[j] = MakeReflector(v, j + 1, n, right_scales_[j]);
    const T scale = right_scales_[j];
    if (scale == 0) continue;
    operations_.Combine(rest, j + 1, v + j + 1, sum_);
    for (int64_t i = j + 1; i < rows_; ++i) sum_[i] *= scale;
    operations_.SubtractOuter(rest, j + 1, v + j + 1, sum_, nullptr, nullptr);
  }

  SetIdentity(left_.vectors);
  SetIdentity(right_.vectors);
  if (std::isnan(unit) ||
      !DiagonalizeBidiagonal(
          {diagonal_, diagonal_ + n}, beside_, std::numeric_limits<T>::epsilon(),
          [&](int64_t row, double c, double s) { Record(left_, row, c, s); },
          [&](int64_t row, double c, double s) { Record(right_, row, c, s); })) {
    FillNan(values, n);
    FillNan(left, left_.vectors.count * rows_);
    return FillNan(right, right_.vectors.count * n);
  }
  Flush(left_);
  Flush(right_);
  for (int64_t j = 0; j < right_.vectors.count; ++j) {
    T* const v = right_.vectors[j];
    if (diagonal_[j] < 0) std::transform(v, v + n, v, std::negate());
  }
  for (int64_t j = 0; j < n; ++j) diagonal_[j] = std::abs(diagonal_[j]);
  ReflectBack(left_.vectors, work_, left_scales_, n, /*from_identity=*/false);
  ReflectBack(right_.vectors, right_reflectors_, right_scales_, n - 1, /*from_identity=*/false);
  SortValues(/*falling=*/true);
  for (int64_t j = 0; j < n; ++j) values[j] = static_cast<T>(diagonal_[order_[j]] * unit);
  for (int64_t j = 0; j < left_.vectors.count; ++j) {
    std::copy_n(left_.vectors[j < n ? order_[j] : j], rows_, left + j * rows_);
  }
  for (int64_t j = 0; j < right_.vectors.count; ++j) {
    std::copy_n(right_.vectors[order_[j]], n, right + j * n);
  }
}

// Loads `a` in the unit that brings its largest element near 1. Returns that power of two, or NaN.
template <class T>
double Factorizer<T>::LoadScaled(const T* a) {
  T largest = 0;
  bool finite = true;
  for (int64_t i = 0; i < rows_ * columns_; ++i) {
    largest = std::max(largest, std::abs(a[i]));
    finite &= std::isfinite(a[i]);
  }
  const int most = std::numeric_limits<T>::max_exponent - 2;
  const double unit = std::ldexp(1.0, std::clamp(std::ilogb(largest), -most, most));
  const auto factor = static_cast<T>(1 / unit);
  for (int64_t j = 0; j < columns_; ++j) {
    T* end = std::transform(a + j * rows_, a + (j + 1) * rows_, work_[j],
                            [&](T x) { return x * factor; });
    std::fill(end, work_[j] + work_.width, 0);
  }
  return finite ? unit : std::numeric_limits<double>::quiet_NaN();
}

template <class T>
void Factorizer<T>::Record(Basis& basis, int64_t row, double c, double s) {
  if (basis.vectors.count == 0) return;
  basis.pending[basis.pending_count++] = {row, static_cast<T>(c), static_cast<T>(s)};
  if (basis.pending_count == most_pending_) Flush(basis);
}

template <class T>
void Factorizer<T>::Flush(Basis& basis) {
  if (basis.pending_count == 0) return;
  operations_.Rotate(basis.rotated, {basis.pending, basis.pending + basis.pending_count});
  basis.pending_count = 0;
}

// Multiplies `vectors` by the product of `count` reflectors, of which later ones leave the first
// rows of an identity alone.
template <class T>
void Factorizer<T>::ReflectBack(Rows<T> vectors, Rows<T> reflectors, const T* scales, int64_t count,
                                bool from_identity) {
  for (int64_t end = count; end > 0 && vectors.count > 0; end -= kPanel) {
    const int64_t first = std::max<int64_t>(end - kPanel, 0);
    operations_.Reflect(vectors.From(from_identity ? first : 0), reflectors, scales, end - 1,
                        first);
  }
}

template <class T>
void Factorizer<T>::SortValues(bool falling) {
  std::iota(order_, order_ + columns_, 0);
  const double sign = falling ? -1 : 1;
  std::sort(order_, order_ + columns_, [&](int64_t a, int64_t b) {
    return std::pair(sign * diagonal_[a], a) < std::pair(sign * diagonal_[b], b);
  });
}

template class Factorizer<float>;
template class Factorizer<double>;

}  // namespace chorus::compile
