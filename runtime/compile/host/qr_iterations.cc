#include "chorus/runtime/compile/host/qr_iterations.h"

#include <cmath>

namespace chorus::compile {
namespace {

// Below the rounding error of the matrix's largest element, in any type.
constexpr double kNegligible = 1e-18;
constexpr int64_t kMostSweepsPerValue = 40;

// The rotation that turns (x, y) into (length, 0).
struct Givens {
  Givens(double x, double y) : length(std::sqrt(x * x + y * y)) {
    if (length > 1e-150) {
      c = x / length, s = y / length;
    } else {
      length = x;
    }
  }
  double length, c = 1, s = 0;
};

// The eigenvalue of [a b; b c] that is nearer to c.
double WilkinsonShift(double a, double b, double c) {
  const double half = (a - c) / 2;
  return c - b * b / (half + std::copysign(std::sqrt(half * half + b * b), half));
}

// Calls `sweep(first, last)` on the last block that is not yet diagonal, until there is none.
template <class Sweep>
bool Deflate(std::span<double> d, double* e, double epsilon, const Sweep& sweep) {
  int64_t sweeps_left = kMostSweepsPerValue * std::ssize(d);
  for (int64_t last = std::ssize(d) - 1; last > 0;) {
    int64_t first = last;
    while (first > 0 &&
           std::abs(e[first - 1]) >
               epsilon / 4 * (std::abs(d[first - 1]) + std::abs(d[first])) + kNegligible) {
      --first;
    }
    if (first > 0) e[first - 1] = 0;
    if (first == last) {
      --last;
    } else if (sweeps_left-- == 0) {
      return false;
    } else {
      sweep(first, last);
    }
  }
  return true;
}

// Demmel and Kahan's sweep, which moves a zero on the diagonal to the end.
void SweepWithoutShift(double* d, double* e, int64_t first, int64_t last, RotationSink left,
                       RotationSink right) {
  Givens column(1, 0), row(1, 0);
  for (int64_t i = first; i < last; ++i) {
    column = {d[i] * column.c, e[i]};
    if (i > first) e[i - 1] = row.s * column.length;
    row = {row.c * column.length, d[i + 1] * column.s};
    d[i] = row.length;
    right(i, column.c, column.s);
    left(i, row.c, row.s);
  }
  const double corner = d[last] * column.c;
  d[last] = corner * row.c;
  e[last - 1] = corner * row.s;
}

// Golub and Kahan's sweep.
void SweepWithShift(double* d, double* e, int64_t first, int64_t last, RotationSink left,
                    RotationSink right) {
  const double above = last - 1 > first ? e[last - 2] : 0;
  const double shift =
      WilkinsonShift(d[last - 1] * d[last - 1] + above * above, d[last - 1] * e[last - 1],
                     d[last] * d[last] + e[last - 1] * e[last - 1]);
  double x = d[first] * d[first] - shift, bulge = d[first] * e[first];
  for (int64_t i = first; i < last; ++i) {
    const Givens column(x, bulge);
    if (i > first) e[i - 1] = column.length;
    const double beside = column.c * e[i] - column.s * d[i], next = column.c * d[i + 1];
    const Givens row(column.c * d[i] + column.s * e[i], column.s * d[i + 1]);
    d[i] = row.length;
    d[i + 1] = row.c * next - row.s * beside;
    x = row.c * beside + row.s * next;
    if (i + 1 < last) {
      bulge = row.s * e[i + 1];
      e[i + 1] *= row.c;
    }
    right(i, column.c, column.s);
    left(i, row.c, row.s);
  }
  e[last - 1] = x;
}

}  // namespace

bool DiagonalizeTridiagonal(std::span<double> d, double* e, double epsilon, RotationSink rotate) {
  return Deflate(d, e, epsilon, [&](int64_t first, int64_t last) {
    double x = d[first] - WilkinsonShift(d[last - 1], e[last - 1], d[last]), bulge = e[first];
    for (int64_t i = first; i < last; ++i) {
      const auto [length, c, s] = Givens(x, bulge);
      if (i > first) e[i - 1] = length;
      const double mixed = s * (d[i + 1] - d[i]) + 2 * c * e[i];
      d[i] += s * mixed;
      d[i + 1] -= s * mixed;
      x = e[i] = c * mixed - e[i];
      if (i + 1 < last) {
        bulge = s * e[i + 1];
        e[i + 1] *= c;
      }
      rotate(i, c, s);
    }
  });
}

bool DiagonalizeBidiagonal(std::span<double> d, double* e, double epsilon, RotationSink left,
                           RotationSink right) {
  return Deflate(d, e, epsilon, [&](int64_t first, int64_t last) {
    bool singular = false;
    for (int64_t i = first; i <= last; ++i) {
      if (std::abs(d[i]) > kNegligible) continue;
      d[i] = 0;
      singular = true;
    }
    (singular ? SweepWithoutShift : SweepWithShift)(d.data(), e, first, last, left, right);
  });
}

}  // namespace chorus::compile
