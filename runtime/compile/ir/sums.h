#pragma once

// Floating-point sums whose error does not grow in proportion to their length.

#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

/// The exact a + b, less the rounded one. NaN unless the rounded one is finite.
Value AdditionError(Value a, Value b);

/// A loop each of whose steps adds some terms to a sum. If that makes too many, it sums blocks of
/// steps apart, and blocks of those blocks, so that no partial sum is rounded more than 64 times.
struct SumLoop {
  /// The most steps that it takes.
  int64_t trips = 1;
  int64_t terms_per_step = 1;

  /// How many terms the whole loop adds to the sum that it is given.
  int64_t terms() const;
  /// As Builder::Loop, with `sum` as the state.
  Value Emit(Scope* parent, Value begin, Value end, Value sum,
             absl::FunctionRef<Value(Value i, Value sum)> step) const;
  /// The same for any partial results, which `combine` joins and `nothing` leaves unchanged.
  Values Emit(Scope* parent, Value begin, Value end, const Values& state, const Values& nothing,
              absl::FunctionRef<Values(Value i, const Values& state)> step,
              absl::FunctionRef<Values(const Values&, const Values&)> combine) const;
};

}  // namespace chorus::compile
