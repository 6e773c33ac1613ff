#include "chorus/runtime/compile/passes/matrices.h"

#include <algorithm>

#include "chorus/runtime/core/float_format.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using enum hlo::Direction;
using enum hlo::Opcode;

constexpr ElementType kIndex = ElementType::kS32;
// Larger problems are halved, into at most kMostBlocks loops, so that dots do most of the work.
constexpr int64_t kLeastBlock = 32, kMostBlocks = 4;
constexpr int64_t kMostSweeps = 30;

Op Add(Op x, Op y) { return Binary(kAdd, x, y); }
Op Subtract(Op x, Op y) { return Binary(kSubtract, x, y); }
Op Multiply(Op x, Op y) { return Binary(kMultiply, x, y); }
Op Divide(Op x, Op y) { return Binary(kDivide, x, y); }
Op Keep(Op condition, Op x) { return Where(condition, x, Like(x, 0)); }
Op Test(hlo::Direction direction, Op x, double y) { return Compare(direction, x, Like(x, y)); }
Op WithSignOf(Op sign, Op x) { return Where(Test(kLt, sign, 0), Unary(kNegate, x), x); }

int64_t Size(Op x, int dim) { return x->shape().dim(dim); }
Op Zeros(Op like, const Dims& dims) {
  return Filled(*like->parent(), Shape(like->shape().type(), dims), 0);
}
Op Positions(Op x, int dim) { return Iota(*x->parent(), x->shape().WithType(kIndex), dim); }
Op Sum(Op x, const Dims& dims) { return Reduce(kAdd, x, Zeros(x, {}), dims); }
// The largest magnitude, but never zero.
Op Largest(Op x, const Dims& dims) {
  const ElementType type = x->shape().type();
  const Op least = Scalar(*x->parent(), type, type == ElementType::kF64 ? 1e-300 : 1e-36);
  return Reduce(kMaximum, Unary(kAbs, x), least, dims);
}
Op Identity(Op like) {
  return ConvertTo(Compare(kEq, Positions(like, 1), Positions(like, 2)), like->shape().type());
}

// A value for each matrix, each row or each column, repeated over `like`.
Op PerBatch(Op x, Op like) { return Broadcast(x, like->shape().dims(), {0}); }
Op PerRow(Op vector, Op like) { return Broadcast(vector, like->shape().dims(), {0, 1}); }
Op PerColumn(Op vector, Op like) { return Broadcast(vector, like->shape().dims(), {0, 2}); }

// `x` at `position` along `dim`, without that dimension.
Op At(Op x, int dim, Op position) {
  Ops starts(x->shape().rank(), Like(position, 0));
  starts[dim] = position;
  Dims dims = x->shape().dims();
  dims[dim] = 1;
  const Op slice = DynamicSlice(x, starts, dims);
  dims.erase(dims.begin() + dim);
  return Reshape(slice, dims);
}

Op SetRow(Op x, Op position, Op row) {
  Ops starts(x->shape().rank(), Like(position, 0));
  starts[1] = position;
  Dims dims = x->shape().dims();
  dims[1] = 1;
  return DynamicUpdate(x, Reshape(row, dims), starts);
}

// Contracts one dimension of each.
Op Dot(Op a, int64_t a_dim, Op b, int64_t b_dim) {
  Dims dims = {Size(a, 0)};
  if (a->shape().rank() == 3) dims.push_back(Size(a, 3 - a_dim));
  if (b->shape().rank() == 3) dims.push_back(Size(b, 3 - b_dim));
  return a->parent()->Add(
      kDot, Shape(a->shape().type(), dims), {a, b},
      {.dot = {{0}, {a_dim}, {0}, {b_dim}}, .precision = hlo::Precision::kHighest});
}

// For each matrix, the rows whose numbers are in `rows`.
Op TakeRows(Op x, Op rows) {
  return x->parent()->Add(
      kGather, Shape(x->shape().type(), {Size(x, 0), Size(rows, 1), Size(x, 2)}), {x, rows},
      {.slice_sizes = {1, 1, Size(x, 2)}, .indexing = {{2}, {1}, {1}, {0}, {0}, 2}});
}

int64_t BlockSize(Op a) {
  return std::max(kLeastBlock, (Size(a, 1) + kMostBlocks - 1) / kMostBlocks);
}
int64_t HalfWay(int64_t size, int64_t block) { return (size + block - 1) / block / 2 * block; }
Op Corner(Op a, int64_t start, int64_t limit) {
  return Slice(Slice(a, 1, start, limit), 2, start, limit);
}

Op SolveInBlocks(Op a, Op b, bool unit_diagonal, int64_t block) {
  const int64_t n = Size(a, 1), half = HalfWay(n, block);
  if (n > block) {
    const Op top = SolveInBlocks(Corner(a, 0, half), Slice(b, 1, 0, half), unit_diagonal, block);
    const Op rest =
        Subtract(Slice(b, 1, half, n), Dot(Slice(Slice(a, 1, half, n), 2, 0, half), 2, top, 1));
    return Concatenate({top, SolveInBlocks(Corner(a, half, n), rest, unit_diagonal, block)}, 1);
  }
  return CountedLoop(n, {Like(b, 0), a, b}, [&](Op i, const Ops& s) -> Ops {
    const Op row = At(s[1], 1, i);
    Op x = Subtract(At(s[2], 1, i), Dot(Keep(Compare(kLt, Positions(row, 1), i), row), 1, s[0], 1));
    if (!unit_diagonal) x = Divide(x, PerBatch(At(row, 1, i), x));
    return {SetRow(s[0], i, x), s[1], s[2]};
  })[0];
}

Op CholeskyInBlocks(Op a, int64_t block) {
  const int64_t n = Size(a, 1), half = HalfWay(n, block);
  if (n > block) {
    const Op first = CholeskyInBlocks(Corner(a, 0, half), block);
    const Op beside =
        SolveInBlocks(Transposed(first), Slice(Slice(a, 1, 0, half), 2, half, n), false, block);
    const Op last =
        CholeskyInBlocks(Subtract(Corner(a, half, n), Dot(beside, 1, beside, 1)), block);
    return Concatenate({Concatenate({first, beside}, 2),
                        Concatenate({Zeros(a, {Size(a, 0), n - half, half}), last}, 2)},
                       1);
  }
  return CountedLoop(n, {Like(a, 0), a}, [&](Op j, const Ops& s) -> Ops {
    const Op rest = Subtract(At(s[1], 1, j), Dot(At(s[0], 2, j), 1, s[0], 1));
    const Op row = Divide(rest, PerBatch(Unary(kSqrt, At(rest, 1, j)), rest));
    return {SetRow(s[0], j, Keep(Compare(kGe, Positions(row, 1), j), row)), s[1]};
  })[0];
}

// The factors, the swaps, and the original number of each row.
Ops LuByColumns(Op a) {
  const int64_t steps = std::min(Size(a, 1), Size(a, 2));
  const Op no_swaps = Filled(*a->parent(), Shape(kIndex, {Size(a, 0), steps}), 0);
  return CountedLoop(
      steps, {a, no_swaps, Iota(*a->parent(), Shape(kIndex, {Size(a, 0), Size(a, 1), 1}), 1)},
      [](Op j, const Ops& s) -> Ops {
        const Op column = At(s[0], 2, j), position = Positions(column, 1);
        const Op sizes = Where(Compare(kGe, position, j), Unary(kAbs, column), Like(column, -1));
        const Op largest = PerBatch(Reduce(kMaximum, sizes, Zeros(sizes, {}), {1}), sizes);
        const Op last = Like(j, static_cast<double>(Size(column, 1) - 1));
        const Op best =
            Reduce(kMinimum, Where(Compare(kEq, sizes, largest), position, last), last, {1});
        const Op from = Where(Compare(kEq, position, j), PerBatch(best, position),
                              Where(Compare(kEq, position, PerBatch(best, position)), j, position));
        const Op swapped = TakeRows(s[0], from), pivot_row = At(swapped, 1, j),
                 pivot = At(pivot_row, 1, j);
        const Op divisor = Where(Test(kEq, pivot, 0), Like(pivot, 1), pivot);
        const Op factors = PerRow(Divide(At(swapped, 2, j), PerBatch(divisor, column)), swapped);
        const Op columns = Positions(swapped, 2);
        const Op updated =
            Where(Compare(kEq, columns, j), factors,
                  Subtract(swapped, Multiply(factors, PerColumn(pivot_row, swapped))));
        const Op changes =
            Binary(kAnd, Compare(kGt, Positions(swapped, 1), j), Compare(kGe, columns, j));
        return {Where(changes, updated, swapped), SetRow(s[1], j, Add(best, Like(best, 1))),
                TakeRows(s[2], from)};
      });
}

Ops LuInBlocks(Op a, int64_t block) {
  const int64_t m = Size(a, 1), n = Size(a, 2), half = HalfWay(std::min(m, n), block);
  if (half == 0) return LuByColumns(a);
  const auto top = [&](Op x) { return Slice(x, 1, 0, half); };
  const auto bottom = [&](Op x) { return Slice(x, 1, half, m); };
  const auto reorder = [](Op x, Op rows) {
    return TakeRows(x, Reshape(rows, {Size(x, 0), Size(x, 1)}));
  };
  const Ops left = LuInBlocks(Slice(a, 2, 0, half), block);
  const Op right = reorder(Slice(a, 2, half, n), left[2]);
  const Op beside = SolveInBlocks(top(left[0]), top(right), true, block);
  const Ops last = LuInBlocks(Subtract(bottom(right), Dot(bottom(left[0]), 2, beside, 1)), block);
  return {Concatenate({Concatenate({top(left[0]), beside}, 2),
                       Concatenate({reorder(bottom(left[0]), last[2]), last[0]}, 2)},
                      1),
          Concatenate({left[1], Add(last[1], Like(last[1], static_cast<double>(half)))}, 1),
          Concatenate({top(left[2]), reorder(bottom(left[2]), last[2])}, 1)};
}

// Gaussian elimination with partial pivoting. It gives the diagonal of U, the two above it, and the
// right-hand side. The last element of `above` is zero.
Ops EliminateTridiagonal(Op below, Op diagonal, Op above, Op b) {
  const int64_t n = Size(b, 1);
  const Op first = Scalar(*b->parent(), kIndex, 0);
  // The state has the results, then what is left of row i, and then the inputs.
  const Ops end = CountedLoop(
      n - 1,
      {Like(below, 0), Like(below, 0), Like(below, 0), Like(b, 0), At(diagonal, 1, first),
       At(above, 1, first), At(b, 1, first), below, diagonal, above, b},
      [](Op i, const Ops& s) -> Ops {
        const Op j = Add(i, Like(i, 1));
        const Ops current = {s[4], s[5], Like(s[4], 0), s[6]};
        const Ops next = {At(s[7], 1, j), At(s[8], 1, j), At(s[9], 1, j), At(s[10], 1, j)};
        const Op swaps = Compare(kGt, Unary(kAbs, next[0]), Unary(kAbs, current[0]));
        Ops state, pivot, other;
        for (size_t k = 0; k < current.size(); ++k) {
          const Op where = PerBatch(swaps, current[k]);
          pivot.push_back(Where(where, next[k], current[k]));
          other.push_back(Where(where, current[k], next[k]));
          state.push_back(SetRow(s[k], i, pivot[k]));
        }
        const Op factor = Keep(Test(kNe, pivot[0], 0), Divide(other[0], pivot[0]));
        for (size_t k = 1; k < current.size(); ++k) {
          state.push_back(Subtract(other[k], Multiply(PerBatch(factor, pivot[k]), pivot[k])));
        }
        state.insert(state.end(), s.begin() + 7, s.end());
        return state;
      });
  const Op last = Like(first, static_cast<double>(n - 1));
  return {SetRow(end[0], last, end[4]), end[1], end[2], SetRow(end[3], last, end[6])};
}

// Applies I - scale v v' to each row of `rows`.
Op Reflect(Op rows, Op v, Op scale) {
  const Op projections = Dot(rows, 2, v, 1);
  return Subtract(rows, Multiply(PerRow(Multiply(projections, PerBatch(scale, projections)), rows),
                                 PerColumn(v, rows)));
}

// The reflector whose part after `j` is stored in `column`.
Op Reflector(Op column, Op j) {
  const Op position = Positions(column, 1);
  return Where(Compare(kGt, position, j), column,
               ConvertTo(Compare(kEq, position, j), column->shape().type()));
}

// Rotates each row of `top` with that of `bottom` to make their first `length` columns orthogonal,
// and pairs the rows anew as in a round-robin tournament. The third result is the worst cosine.
Ops RotatePairs(Op top, Op bottom, int64_t length) {
  const Op x = Slice(top, 2, 0, length), y = Slice(bottom, 2, 0, length);
  const Op xx = Sum(Multiply(x, x), {2}), yy = Sum(Multiply(y, y), {2}),
           xy = Sum(Multiply(x, y), {2});
  const Op one = Like(xy, 1), needed = Test(kNe, xy, 0);
  const Op ratio = Divide(Subtract(yy, xx), Add(xy, xy));
  const Op tangent = Keep(
      needed, WithSignOf(ratio, Divide(one, Add(Unary(kAbs, ratio),
                                                Unary(kSqrt, Add(one, Multiply(ratio, ratio)))))));
  const Op cosine = Unary(kRsqrt, Add(one, Multiply(tangent, tangent)));
  const Op c = PerRow(cosine, top), s = PerRow(Multiply(cosine, tangent), top);
  const Op upper = Subtract(Multiply(c, top), Multiply(s, bottom)),
           lower = Add(Multiply(s, top), Multiply(c, bottom));
  const Op error =
      Keep(needed, Divide(Unary(kAbs, xy), Multiply(Unary(kSqrt, xx), Unary(kSqrt, yy))));
  const Op worst = Reduce(kMaximum, Keep(Test(kLt, error, 2), error), Zeros(error, {}), {0, 1});
  const int64_t pairs = Size(top, 1);
  if (pairs == 1) return {upper, lower, worst};
  return {
      Concatenate({Slice(upper, 1, 0, 1), Slice(lower, 1, 0, 1), Slice(upper, 1, 1, pairs - 1)}, 1),
      Concatenate({Slice(lower, 1, 1, pairs), Slice(upper, 1, pairs - 1, pairs)}, 1), worst};
}

// Hestenes's one-sided Jacobi method: the orthogonal V' for which V' rows has orthogonal rows.
Op OrthogonalizingRotation(Op rows) {
  const int64_t batch = Size(rows, 0), n = Size(rows, 1), length = Size(rows, 2),
                pairs = (n + 1) / 2;
  // Scaled so that no square overflows, and with the rotation so far beside each row.
  const Op largest = Largest(rows, {1, 2});
  Op all =
      Concatenate({Divide(rows, PerBatch(largest, rows)), Identity(Zeros(rows, {batch, n, n}))}, 2);
  all = Concatenate({all, Zeros(rows, {batch, 2 * pairs - n, length + n})}, 1);
  const double tolerance = rows->shape().type() == ElementType::kF64 ? 1e-12 : 1e-5;
  const Ops start = {Slice(all, 1, 0, pairs), Slice(all, 1, pairs, 2 * pairs),
                     Scalar(*rows->parent(), rows->shape().type(), 1)};
  const Ops end = CountedLoop(
      kMostSweeps, start,
      [&](Op, const Ops& sweep) {
        return CountedLoop(2 * pairs - 1, {sweep[0], sweep[1], Like(sweep[2], 0)},
                           [&](Op, const Ops& s) {
                             Ops next = RotatePairs(s[0], s[1], length);
                             next[2] = Binary(kMaximum, next[2], s[2]);
                             return next;
                           });
      },
      [&](const Ops& sweep) { return Test(kGt, sweep[2], tolerance); });
  // A sweep leaves every row where it began.
  return Slice(Slice(Concatenate({end[0], end[1]}, 1), 1, 0, n), 2, length, length + n);
}

}  // namespace

Op Transposed(Op matrix) { return Transpose(matrix, {0, 2, 1}); }
Op Symmetric(Op a) {
  return Where(Compare(kGe, Positions(a, 1), Positions(a, 2)), a, Transposed(a));
}

Op Cholesky(Op a) { return CholeskyInBlocks(a, BlockSize(a)); }
Op SolveLower(Op a, Op b, bool unit_diagonal) {
  return SolveInBlocks(a, b, unit_diagonal, BlockSize(a));
}

Ops SolveTridiagonal(Op below, Op diagonal, Op above, Op b, bool perturbs) {
  const int64_t n = Size(b, 1);
  const Op last = Scalar(*b->parent(), kIndex, static_cast<double>(n - 1));
  Ops u = EliminateTridiagonal(below, diagonal,
                               Keep(Compare(kLt, Positions(above, 1), last), above), b);
  const Op numbers = Add(Positions(u[0], 1), Like(last, 1)), none = Add(last, Like(last, 2));
  const Op first_zero = Reduce(kMinimum, Where(Test(kEq, u[0], 0), numbers, none), none, {1});
  if (perturbs) {
    const Op entries = Concatenate({u[0], u[1], u[2]}, 1);
    const double epsilon = Epsilon(b->shape().type());
    const Op least = PerBatch(Largest(Multiply(entries, Like(entries, epsilon)), {1}), u[0]);
    u[0] = WithSignOf(u[0], Binary(kMaximum, Unary(kAbs, u[0]), least));
  }
  const Op no_row = Zeros(b, {Size(b, 0), Size(b, 2)});
  const Op x =
      CountedLoop(n, {u[3], u[0], u[1], u[2], no_row, no_row}, [n](Op k, const Ops& s) -> Ops {
        const Op i = Subtract(Like(k, static_cast<double>(n - 1)), k);
        const auto entry = [&](int band) { return PerBatch(At(s[1 + band], 1, i), s[4]); };
        const Op known = Add(Multiply(entry(1), s[4]), Multiply(entry(2), s[5]));
        const Op row = Divide(Subtract(At(s[0], 1, i), known), entry(0));
        return {SetRow(s[0], i, row), s[1], s[2], s[3], row, s[4]};
      })[0];
  return {Concatenate({Slice(u[2], 1, n - 1, n), Slice(u[2], 1, 0, n - 1)}, 1), u[0], u[1], x,
          Keep(Compare(kLt, first_zero, none), first_zero)};
}

Ops FactorLu(Op a) {
  const Ops lu = LuInBlocks(a, BlockSize(a));
  return {lu[0], lu[1]};
}

Ops FactorQr(Op a) {
  const int64_t steps = std::min(Size(a, 1), Size(a, 2));
  // Scaling a column keeps its squares in range, and changes only that column of R.
  const Op unit = PerColumn(Largest(a, {1}), a);
  const Ops end = CountedLoop(
      steps, {Transposed(Divide(a, unit)), Zeros(a, {Size(a, 0), steps})},
      [](Op j, const Ops& s) -> Ops {
        const Op column = At(s[0], 1, j), position = Positions(column, 1),
                 below = Compare(kGt, position, j);
        const Op head = At(column, 1, j), tail = Sum(Keep(below, Multiply(column, column)), {1});
        const Op reflects = Test(kNe, tail, 0);
        const Op norm = WithSignOf(head, Unary(kSqrt, Add(Multiply(head, head), tail)));
        const Op scale = Keep(reflects, Divide(Add(norm, head), norm));
        const Op scaled =
            Divide(column, PerBatch(Where(reflects, Add(head, norm), Like(head, 1)), column));
        const Op diagonal = PerBatch(Where(reflects, Unary(kNegate, norm), head), column);
        const Op stored = Where(below, scaled, Where(Compare(kEq, position, j), diagonal, column));
        const Op rest = Where(Compare(kGt, Positions(s[0], 1), j),
                              Reflect(s[0], Reflector(scaled, j), scale), s[0]);
        return {SetRow(rest, j, stored), SetRow(s[1], j, scale)};
      });
  const Op factors = Transposed(end[0]);
  return {Where(Compare(kLe, Positions(a, 1), Positions(a, 2)), Multiply(factors, unit), factors),
          end[1]};
}

Op MultiplyReflectors(Op factors, Op scales, int64_t columns) {
  const int64_t count = Size(scales, 1);
  const Op start = Identity(Zeros(factors, {Size(factors, 0), columns, Size(factors, 1)}));
  if (count == 0) return Transposed(start);
  return Transposed(
      CountedLoop(count, {start, Transposed(factors), scales}, [count](Op k, const Ops& s) -> Ops {
        const Op j = Subtract(Like(k, static_cast<double>(count - 1)), k);
        return {Reflect(s[0], Reflector(At(s[1], 1, j), j), At(s[2], 1, j)), s[1], s[2]};
      })[0]);
}

Ops SymmetricEigen(Op a) {
  a = Symmetric(a);
  // Once no eigenvalue is negative, the singular vectors are the eigenvectors.
  const Op radii = Sum(Unary(kAbs, a), {2});
  const Op shift = Reduce(kMaximum, radii, Zeros(a, {}), {1});
  const Op vectors = OrthogonalizingRotation(Add(a, Multiply(Identity(a), PerBatch(shift, a))));
  const Ops sorted = SortedWithPositions(Sum(Multiply(Dot(vectors, 2, a, 1), vectors), {2}), kLt);
  return {Transposed(TakeRows(vectors, sorted[1])), sorted[0]};
}

Ops SingularValues(Op a, bool full_matrices) {
  if (Size(a, 1) < Size(a, 2)) {
    const Ops tall = SingularValues(Transposed(a), full_matrices);
    return {tall[0], Transposed(tall[2]), Transposed(tall[1])};
  }
  const Op unit = Largest(a, {1, 2});
  a = Divide(a, PerBatch(unit, a));
  const Op unsorted = OrthogonalizingRotation(Transposed(a)), scaled = Dot(unsorted, 2, a, 2);
  const Ops sorted = SortedWithPositions(Unary(kSqrt, Sum(Multiply(scaled, scaled), {2})), kGt);
  // QR normalises the left vectors, and completes them where a singular value is zero.
  const Ops qr = FactorQr(Transposed(TakeRows(scaled, sorted[1])));
  const Op signs = Sum(Multiply(qr[0], Identity(qr[0])), {1}),
           right = TakeRows(unsorted, sorted[1]);
  return {Multiply(sorted[0], PerBatch(unit, sorted[0])),
          MultiplyReflectors(qr[0], qr[1], Size(a, full_matrices ? 1 : 2)),
          WithSignOf(PerRow(signs, right), right)};
}

}  // namespace chorus::compile
