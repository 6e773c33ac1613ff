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
  const int64_t block = BlockTrips(*this);
  if (block == 0) {
    return b.Loop(parent, begin, end, {sum},
                  [&](Value i, const Values& state) { return Values{step(i, state[0])}; })[0];
  }
  const Value nothing = b.Splat(b.Float(sum.type, -0.0), sum.lanes);
  return b.Loop(
      parent, b.Int(kInt64, 0), UnsignedDivide(end - begin + (block - 1), block), {sum},
      [&](Value number, const Values& state) -> Values {
        const Value first = begin + number * block;
        if (block == 1) return {state[0] + step(first, nothing)};
        const SumLoop inner = {block, terms_per_step};
        return {state[0] + inner.Emit(number.scope, first, Min(first + block, end), nothing, step)};
      })[0];
}

}  // namespace chorus::compile
