// The Emitter's operations that combine many elements into one.

#include <algorithm>

#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/operations.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum hlo::Opcode;

Values Join(Values a, const Values& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Values SplatAll(Values values, int lanes) {
  for (Value& value : values) value = value.builder().Splat(value, lanes);
  return values;
}

Values SelectAll(Value condition, Values yes, const Values& no) {
  for (size_t i = 0; condition && i < yes.size(); ++i) yes[i] = Select(condition, yes[i], no[i]);
  return yes;
}

Values LanesOfAll(Values values, int first, int count) {
  for (Value& value : values) value = Lanes(value, first, count);
  return values;
}

}  // namespace

// `initial` is used exactly once. With lanes of its own, the fold starts them from `identity` or,
// if there is none, from the first elements, of which the plan ensures that there are enough.
Values Emitter::Fold(const Instruction& fold, const Place& place, const Values& initial,
                     const Values& identity, Combiner combine,
                     absl::FunctionRef<Contribution(const Place&)> contribution) {
  const int outer_lanes = addressing_.LanesOf(place.index);
  LoopNest nest = plan_.folds[&fold];
  int lanes = 1;
  for (PlannedLoop& loop : nest) {
    if (outer_lanes > 1) loop = {loop.rank, 1, loop.unrolled && loop.lanes == 1};
    lanes = std::max(lanes, loop.lanes);
  }
  const bool primes = lanes > 1 && identity.empty();
  Values state = SplatAll(lanes > 1 && !primes ? identity : initial, std::max(lanes, outer_lanes));
  if (primes) state.push_back(builder_.Int(kBool, 1));

  state = ForEach(FoldSizes(fold), nest, addressing_.ScopeOf(place), state,
                  [&](const Place& inner, const Values& current) {
                    const Contribution next =
                        contribution({inner.index, Both(place.mask, inner.mask)});
                    if (next.values.empty()) return current;
                    const Values sums(current.begin(), current.end() - (primes ? 1 : 0));
                    Values result = combine(sums, next.values);
                    if (primes) result = SelectAll(current.back(), next.values, result);
                    result = SelectAll(Both(next.exists, inner.mask), result, sums);
                    result = SplatAll(result, std::max(lanes, outer_lanes));
                    return primes ? Join(result, {builder_.Int(kBool, 0)}) : result;
                  });
  if (lanes == 1) return state;
  state.resize(initial.size());
  for (int half = lanes / 2; half > 0; half /= 2) {
    state = combine(LanesOfAll(state, 0, half), LanesOfAll(state, half, half));
  }
  return combine(initial, state);
}

Values Emitter::Reduce(const Instruction& reduce, const Place& place) {
  const int arity = reduce.operand_count() / 2;
  Values initial;
  for (int i = 0; i < arity; ++i) initial.push_back(Evaluate(*reduce.operand(arity + i), {}));
  const auto elements = [&](const Place& inner) {
    Contribution all;
    for (int i = 0; i < arity; ++i) {
      const Contribution one = Operand(reduce, i, {place.index, inner.mask}, inner.index);
      all = {Join(all.values, one.values), one.exists};
    }
    return all;
  };
  const std::optional<hlo::Opcode> simple = SimpleReducer(*reduce.callee());
  if (!simple) {
    const auto apply = [&](const Values& a, const Values& b) {
      return Apply(builder_, *reduce.callee(), Join(a, b));
    };
    return Fold(reduce, place, initial, {}, apply, elements);
  }
  const ElementType type = reduce.operand(0)->shape().type(), wide = AccumulatorType(type);
  const auto operate = [&](const Values& a, const Values& b) {
    return Values{Operate(*simple, wide, Join(a, b))};
  };
  const Values identity = {Identity(builder_, *simple, wide)};
  return {Convert(Fold(reduce, place, initial, identity, operate, elements)[0], wide, type)};
}

Value Emitter::Contract(const Instruction& product, const Place& place) {
  const ElementType type = product.shape().type();
  const ElementType wide = product.operand(0)->shape().type() == ElementType::kF64 && IsFloat(type)
                               ? ElementType::kF64
                               : AccumulatorType(type);
  const auto term = [&](const Place& inner) {
    Values factors;
    Value exists;
    for (int i = 0; i < 2; ++i) {
      const Contribution factor = Operand(product, i, {place.index, inner.mask}, inner.index);
      if (factor.values.empty()) return Contribution();
      factors.push_back(Convert(factor.values[0], product.operand(i)->shape().type(), wide));
      exists = Both(exists, factor.exists);
    }
    return Contribution{{Operate(kMultiply, wide, factors)}, exists};
  };
  const auto add = [&](const Values& a, const Values& b) {
    return Values{Operate(kAdd, wide, Join(a, b))};
  };
  const Values zero = {Identity(builder_, kAdd, wide)};
  return Convert(Fold(product, place, zero, zero, add, term)[0], wide, type);
}

// Whether the window at `window` selects the operand's element at `place`.
Value Emitter::IsSelected(const Instruction& instruction, const Place& place, const Place& window) {
  const Instruction& input = *instruction.operand(0);
  Dims sizes;
  int64_t count = 1;
  for (const hlo::WindowDim& dim : instruction.attributes().window) {
    sizes.push_back(dim.size);
    count *= dim.size;
  }
  const Value no = builder_.Int(kBool, 0);
  // The best element so far, whether there is one, and whether it is the one in question.
  const Values start = SplatAll({builder_.Int(RegisterType(input.shape().type()), 0), no, no},
                                addressing_.LanesOf(place.index));
  Scope* scope = Builder::Innermost(addressing_.ScopeOf(place), addressing_.ScopeOf(window));
  return ForEach(sizes, LoopNest(sizes.size(), {.unrolled = count <= 9}), scope, start,
                 [&](const Place& offset, const Values& best) -> Values {
                   const OperandElement element =
                       MapWindow(addressing_.atoms(), instruction.attributes().window, window.index,
                                 offset.index);
                   const auto other = addressing_.Guard(element, input.shape().dims(), window.mask);
                   if (!other) return best;
                   const Value value = Evaluate(input, other->place);
                   const Value keeps = Apply(builder_, *instruction.callee(0), {best[0], value})[0];
                   Value same = ~no;
                   for (size_t d = 0; d < sizes.size(); ++d) {
                     same = same & Equal(addressing_.ValueOf(element.index[d] - place.index[d]), 0);
                   }
                   return SplatAll(
                       SelectAll(Both(other->exists, ~(best[1] & keeps)), {value, ~no, same}, best),
                       start[0].lanes);
                 })[2];
}

// Each element gathers from the windows that select it, so that no two threads write one place.
Value Emitter::SelectAndScatter(const Instruction& instruction, const Place& place) {
  const Instruction& source = *instruction.operand(1);
  const auto scatter = [&](const Values& a, const Values& b) {
    return Apply(builder_, *instruction.callee(1), Join(a, b));
  };
  const auto received = [&](const Place& inner) {
    const auto window =
        addressing_.Guard(MapOperand(addressing_.atoms(), instruction, 1, place.index, inner.index),
                          source.shape().dims(), place.mask);
    if (!window) return Contribution();
    return Contribution{{Evaluate(source, window->place)},
                        Both(window->exists, IsSelected(instruction, place, window->place))};
  };
  return Fold(instruction, place, {Evaluate(*instruction.operand(2), {})}, {}, scatter,
              received)[0];
}

}  // namespace chorus::compile
