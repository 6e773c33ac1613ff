#include "chorus/runtime/compile/ir/sums.h"

#include <algorithm>

#include "chorus/runtime/compile/ir/arithmetic.h"

namespace chorus::compile {
namespace {

constexpr int64_t kMaxTerms = 64;

// The steps in each outermost block, or zero if the loop needs no blocks.
int64_t BlockTrips(const SumLoop& loop) {
  int64_t block = std::max<int64_t>(kMaxTerms / loop.terms_per_step, 1);
  if (loop.trips <= block) return 0;
  while (block * kMaxTerms < loop.trips) block *= kMaxTerms;
  return block;
}

}  // namespace

// This is Knuth's TwoSum.
Value AdditionError(Value a, Value b) {
  const Value sum = a + b, from_b = sum - a;
  return (a - (sum - from_b)) + (b - from_b);
}

int64_t SumLoop::terms() const {
  const int64_t block = BlockTrips(*this);
  return block == 0 ? trips * terms_per_step : (trips + block - 1) / block;
}

Value SumLoop::Emit(Scope* parent, Value begin, Value end, Value sum,
                    absl::FunctionRef<Value(Value, Value)> step) const {
  Builder& b = *parent->builder;
  return Emit(
      parent, begin, end, {sum}, {b.Splat(b.Float(sum.type, -0.0), sum.lanes)},
      [&](Value i, const Values& state) { return Values{step(i, state[0])}; },
      [](const Values& x, const Values& y) { return Values{x[0] + y[0]}; })[0];
}

Values SumLoop::Emit(Scope* parent, Value begin, Value end, const Values& state,
                     const Values& nothing, absl::FunctionRef<Values(Value, const Values&)> step,
                     absl::FunctionRef<Values(const Values&, const Values&)> combine) const {
  Builder& b = *parent->builder;
  const int64_t block = BlockTrips(*this);
  if (block == 0) return b.Loop(parent, begin, end, state, step);
  return b.Loop(parent, b.Int(kInt64, 0), UnsignedDivide(end - begin + (block - 1), block), state,
                [&](Value number, const Values& earlier) {
                  const Value first = begin + number * block;
                  if (block == 1) return combine(earlier, step(first, nothing));
                  const SumLoop inner = {block, terms_per_step};
                  return combine(earlier, inner.Emit(number.scope, first, Min(first + block, end),
                                                     nothing, nothing, step, combine));
                });
}

}  // namespace chorus::compile
