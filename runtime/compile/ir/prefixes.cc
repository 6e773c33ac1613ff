#include "chorus/runtime/compile/ir/prefixes.h"

#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/sums.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {

Prefixes::Prefixes(const hlo::Instruction& scan, Value initial)
    : algebra_(scan),
      type_(scan.shape().type()),
      initial_(initial),
      mirrored_(MatchScan(scan)->reversed && !SimpleReducer(*scan.callee())) {}

Values Prefixes::Start(int lanes) const {
  Builder& b = initial_.builder();
  if (!algebra_.is_float_sum()) return {b.Splat(initial_, lanes)};
  Values state = {b.Splat(Cast(initial_, kFloat64), lanes)};
  if (type_ == ElementType::kF64) state.push_back(b.Splat(b.Float(kFloat64, 0), lanes));
  return state;
}

Value Prefixes::Join(Value nearer, Value further) const {
  return mirrored_ ? algebra_.Combine({further}, {nearer})[0]
                   : algebra_.Combine({nearer}, {further})[0];
}

Values Prefixes::Extend(const Values& state, Value stretch, Value is_first) const {
  if (mirrored_) return {Select(is_first, stretch, Join(state[0], stretch))};
  if (!algebra_.is_float_sum()) return {Join(state[0], stretch)};
  if (type_ != ElementType::kF64) return {state[0] + Cast(stretch, kFloat64)};
  return {state[0] + stretch, state[1] + AdditionError(state[0], stretch)};
}

Value Prefixes::Result(const Values& state) const {
  if (mirrored_) return algebra_.Combine({initial_}, state)[0];
  if (!algebra_.is_float_sum()) return algebra_.Narrow(state, 0);
  if (type_ != ElementType::kF64) return algebra_.Narrow({Cast(state[0], kFloat32)}, 0);
  return Select(Abs(state[1]) > 0, state[0] + state[1], state[0]);
}

}  // namespace chorus::compile
