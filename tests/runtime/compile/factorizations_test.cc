// QR, eigh and svd are checked by what defines them, since their vectors are not unique.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

struct Matrix {
  Matrix(int64_t rows, int64_t columns) : rows(rows), columns(columns), values(rows * columns) {}

  double& operator()(int64_t i, int64_t j) { return values[i * columns + j]; }
  double operator()(int64_t i, int64_t j) const { return values[i * columns + j]; }

  int64_t rows, columns;
  std::vector<double> values;
};

template <class Element>
Matrix Generate(int64_t rows, int64_t columns, const Element& element) {
  Matrix result(rows, columns);
  for (int64_t i = 0; i < rows * columns; ++i) result.values[i] = element(i / columns, i % columns);
  return result;
}

Matrix Transposed(const Matrix& a) {
  return Generate(a.columns, a.rows, [&](int64_t i, int64_t j) { return a(j, i); });
}

Matrix operator*(const Matrix& a, const Matrix& b) {
  return Generate(a.rows, b.columns, [&](int64_t i, int64_t j) {
    double sum = 0;
    for (int64_t k = 0; k < a.columns; ++k) sum += a(i, k) * b(k, j);
    return sum;
  });
}

Matrix Diagonal(int64_t rows, int64_t columns, const Matrix& vector) {
  return Generate(rows, columns, [&](int64_t i, int64_t j) { return i == j ? vector(0, i) : 0; });
}

// Full rank, rank two, diagonal with ties, zero, and both ends of the type's range.
template <class T>
std::vector<Matrix> Samples(int64_t rows, int64_t columns) {
  std::mt19937 random(rows * 1000 + columns);
  const auto noise = [&](int64_t m, int64_t n, double scale) {
    return Generate(m, n, [&](int64_t, int64_t) {
      return static_cast<T>(scale * std::uniform_real_distribution(-1.0, 1.0)(random));
    });
  };
  const double huge = std::ldexp(1.0, std::numeric_limits<T>::max_exponent * 3 / 4);
  return {noise(rows, columns, 1),
          noise(rows, 2, 1) * noise(2, columns, 1),
          Generate(rows, columns, [](int64_t i, int64_t j) { return i == j ? i % 3 - 1 : 0; }),
          Matrix(rows, columns),
          noise(rows, columns, huge),
          noise(rows, columns, 1 / huge)};
}

template <class T>
struct Check {
  static std::string Type(int64_t batch, std::initializer_list<int64_t> dims) {
    std::string text = Cat(sizeof(T) == 4 ? "f32[" : "f64[", batch);
    for (const int64_t size : dims) text += Cat(",", size);
    return text + "]";
  }

  static std::string Call(const char* operands, const char* routine) {
    return Cat(" custom-call(", operands, "), custom_call_target=\"lapack_",
               sizeof(T) == 4 ? "s" : "d", routine, "_ffi\", backend_config={",
               routine == std::string("syevd") ? "uplo = 76 : ui8" : "", "}\n");
  }

  // For each matrix, its part of each floating-point result. `body` reads the batch as `a`.
  static std::vector<std::vector<Matrix>> Run(const std::vector<Matrix>& batch,
                                              const std::string& body) {
    const int64_t count = std::ssize(batch), m = batch[0].rows, n = batch[0].columns;
    Literal a = Unwrap(Literal::Zeros(Shape::Of<T>({count, m, n})));
    T* next = a.mutable_data<T>().data();
    for (const Matrix& matrix : batch) next = std::ranges::copy(matrix.values, next).out;
    const std::string text =
        Cat("HloModule m\nENTRY main {\na = ", Type(count, {m, n}), " parameter(0)\n", body, "}");
    std::vector<std::vector<Matrix>> results(count);
    for (const Literal& leaf : Unwrap(Machine({.compiler = kStrict}).Run(text, {a}))) {
      const Shape& shape = leaf.shape();
      if (shape.rank() == 1) continue;
      const T* from = leaf.data<T>().data();
      for (std::vector<Matrix>& own : results) {
        own.push_back(Generate(shape.rank() == 3 ? shape.dim(1) : 1, shape.dims().back(),
                               [&](int64_t, int64_t) { return *from++; }));
      }
    }
    return results;
  }

  static void Near(const Matrix& got, const Matrix& want) {
    double largest = 0;
    for (const double value : want.values) largest = std::max(largest, std::abs(value));
    const double tolerance =
        8 * std::numeric_limits<T>::epsilon() * largest * (want.rows + want.columns);
    CHECK(std::ranges::equal(got.values, want.values,
                             [&](double x, double y) { return std::abs(x - y) <= tolerance; }));
  }

  static void Orthonormal(const Matrix& q) {
    Near(Transposed(q) * q, Generate(q.columns, q.columns, std::equal_to()));
  }

  static void Qr(const std::vector<Matrix>& batch) {
    const int64_t b = std::ssize(batch), m = batch[0].rows, n = batch[0].columns;
    const int64_t k = std::min(m, n);
    const std::string whole = Type(b, {m, n}), scales = Type(b, {k}), thin = Type(b, {m, k});
    const auto results =
        Run(batch, Cat("qr = (", whole, ", ", scales, ")", Call("a", "geqrf"),  //
                       "r = ", whole, " get-tuple-element(qr), index=0\n",      //
                       "t = ", scales, " get-tuple-element(qr), index=1\n",     //
                       "v = ", thin, " slice(r), slice={[0:", b, "], [0:", m, "], [0:", k, "]}\n",
                       "q = ", thin, Call("v, t", "orgqr"),  //
                       "ROOT both = (", thin, ", ", whole, ") tuple(q, r)\n"));
    for (int64_t sample = 0; sample < b; ++sample) {
      CAPTURE(sample);
      const Matrix &q = results[sample][0], &r = results[sample][1];
      Orthonormal(q);
      Near(q * Generate(k, n, [&](int64_t i, int64_t j) { return i <= j ? r(i, j) : 0; }),
           batch[sample]);
    }
  }

  static std::string EighText(int64_t b, int64_t n) {
    return Cat("ROOT e = (", Type(b, {n, n}), ", ", Type(b, {n}), ", s32[", b, "])",
               Call("a", "syevd"));
  }

  static void Eigh(const std::vector<Matrix>& batch) {
    const int64_t n = batch[0].rows;
    const auto results = Run(batch, EighText(std::ssize(batch), n));
    for (size_t sample = 0; sample < batch.size(); ++sample) {
      CAPTURE(sample);
      const Matrix &a = batch[sample], &v = results[sample][0], &values = results[sample][1];
      Orthonormal(v);
      CHECK(std::ranges::is_sorted(values.values));
      Near(v * Diagonal(n, n, values) * Transposed(v),
           Generate(n, n, [&](int64_t i, int64_t j) { return a(std::max(i, j), std::min(i, j)); }));
    }
  }

  static std::string SvdText(int64_t b, int64_t m, int64_t n, bool full) {
    const int64_t k = std::min(m, n);
    return Cat("ROOT e = (", Type(b, {m, n}), ", ", Type(b, {k}), ", ", Type(b, {m, full ? m : k}),
               ", ", Type(b, {full ? n : k, n}), ", s32[", b, "])", Call("a", "gesdd"));
  }

  static void Svd(const std::vector<Matrix>& batch, bool full) {
    const auto results =
        Run(batch, SvdText(std::ssize(batch), batch[0].rows, batch[0].columns, full));
    for (size_t sample = 0; sample < batch.size(); ++sample) {
      CAPTURE(sample, full);
      const Matrix &values = results[sample][1], &u = results[sample][2], &vt = results[sample][3];
      Orthonormal(u);
      Orthonormal(Transposed(vt));
      CHECK(std::ranges::is_sorted(values.values, std::greater()));
      CHECK(values.values.back() >= 0);
      Near(u * Diagonal(u.columns, vt.rows, values) * vt, batch[sample]);
    }
  }
};

TEMPLATE_TEST_CASE("factors are orthonormal, and multiply back to the matrix", "", float, double) {
  const auto [rows, columns, isa] = GENERATE(table<int, int, const char*>(
      {{1, 1, ""}, {9, 1, "sse4"}, {2, 7, ""}, {19, 19, "sse4"}, {37, 21, "avx2"}, {33, 50, ""}}));
  CAPTURE(rows, columns);
  const ScopedVariable limit("CHORUS_MAX_ISA", isa);
  const std::vector<Matrix> batch = Samples<TestType>(rows, columns);
  Check<TestType>::Qr(batch);
  Check<TestType>::Svd(batch, /*full=*/false);
  Check<TestType>::Svd(batch, /*full=*/true);
  Check<TestType>::Eigh(Samples<TestType>(rows, rows));
}

TEST_CASE("threads share the factorisation of one large matrix") {
  const std::vector<Matrix> one = {Samples<float>(130, 130)[0]};
  Check<float>::Qr(one);
  Check<float>::Eigh(one);
  Check<float>::Svd(one, /*full=*/true);
}

TEST_CASE("a tridiagonal solve pivots, and reports a singular matrix") {
  const int n = GENERATE(1, 2, 7, 40);
  std::mt19937 random(n);
  // The first matrix has a tiny diagonal, and the second a column of zeros. The corners of the
  // outer diagonals are no part of either.
  std::vector<double> below(2 * n), diagonal(2 * n), above(2 * n), x(4 * n), b(4 * n);
  for (auto* array : {&below, &diagonal, &above, &x}) {
    for (double& value : *array) value = std::uniform_real_distribution(1.0, 2.0)(random);
  }
  for (int i = 0; i < n / 2 * 2; ++i) diagonal[i] *= 1e-18;
  diagonal[n] = below[n + 1 % n] = 0;
  below[0] = above[n - 1] = NAN;
  for (int k = 0; k < 2 * n; ++k) {
    const int i = k / 2;
    b[k] = diagonal[i] * x[k] + (i > 0 ? below[i] * x[k - 2] : 0) +
           (i + 1 < n ? above[i] * x[k + 2] : 0);
  }
  const std::string band = Cat("f64[2,", n, "]"), sides = Cat("f64[2,", n, ",2]");
  const std::string start =
      Cat("ENTRY main { l = ", band, " parameter(0)  d = ", band, " parameter(1)  u = ", band,
          " parameter(2)  b = ", sides, " parameter(3)\nROOT r = ");
  const Literals arguments = {
      Literal::Array<double>({2, n}, below), Literal::Array<double>({2, n}, diagonal),
      Literal::Array<double>({2, n}, above), Literal::Array<double>({2, n, 2}, b)};
  const Literals got = Unwrap(Machine({.compiler = kStrict})
                                  .Run(Cat(start, "(", band, ",", band, ",", band, ",", sides,
                                           ", s32[2]) custom-call(l, d, u, b), ",
                                           "custom_call_target=\"lapack_dgtsv_ffi\" }"),
                                       arguments));
  for (int k = 0; k < 2 * n; ++k) CHECK(std::abs(got[3].AsDouble(k) - x[k]) < 1e-12);
  CHECK(got[4] == Literal::Vector<int32_t>({0, 1}));
  const Literal perturbed = Unwrap(Machine().Run(
      Cat(start, sides,
          " custom-call(l, d, u, b), custom_call_target=\"tridiagonal_solve_perturbed_ffi\" }"),
      arguments))[0];
  CHECK(std::ranges::all_of(perturbed.data<double>(), [](double v) { return std::isfinite(v); }));
}

TEST_CASE("a matrix that is not finite gives NaNs, and leaves the rest of its batch alone") {
  std::vector<Matrix> batch = Samples<float>(5, 5);
  batch[0](3, 1) =
      GENERATE(std::numeric_limits<double>::quiet_NaN(), std::numeric_limits<double>::infinity());
  const auto is_nan = [](double value) { return std::isnan(value); };
  for (const std::string& text :
       {Check<float>::EighText(6, 5), Check<float>::SvdText(6, 5, 5, /*full=*/false)}) {
    const auto results = Check<float>::Run(batch, text);
    CHECK(std::ranges::all_of(results[0][1].values, is_nan));
    CHECK(std::ranges::none_of(results[1][1].values, is_nan));
  }
}

}  // namespace
}  // namespace chorus::testing
