// The Emitter's operations that combine many elements into one.

#include <algorithm>

#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/ir/fold_algebra.h"
#include "chorus/runtime/compile/ir/operations.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;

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

// The initial value counts exactly once, also if the fold has lanes of its own.
Values Emitter::Fold(const Instruction& fold, const Place& place,
                     absl::FunctionRef<Contribution(const FoldAlgebra&, const Place&)> term) {
  const FoldAlgebra algebra(fold);
  const Values initial =
      algebra.Initial(builder_, [&](const Instruction& scalar) { return Evaluate(scalar, {}); });
  const int outer_lanes = addressing_.LanesOf(place.index);
  LoopNest nest = plan_.folds[&fold];
  int lanes = 1;
  for (PlannedLoop& loop : nest) {
    if (outer_lanes > 1) loop = {loop.rank, 1, loop.unrolled && loop.lanes == 1};
    lanes = std::max(lanes, loop.lanes);
  }
  const int width = std::max(lanes, outer_lanes);
  const auto step = [&](const Place& inner, const Values& partial) {
    const Contribution next = term(algebra, {inner.index, Both(place.mask, inner.mask)});
    if (next.values.empty()) return partial;
    const Values result = algebra.Accumulate(partial, next.values);
    return SplatAll(SelectAll(Both(next.exists, inner.mask), result, partial), width);
  };
  Values total = SplatAll(lanes > 1 ? algebra.Neutral(initial) : initial, width);
  if (const Dims sizes = FoldSizes(fold); std::ranges::count(sizes, 0) == 0) {
    total = Nest(sizes, nest, addressing_.ScopeOf(place), {}, total, step, algebra.is_float_sum());
  }
  for (int half = lanes / 2; half > 0; half /= 2) {
    total = algebra.Combine(LanesOfAll(total, 0, half), LanesOfAll(total, half, half));
  }
  if (lanes > 1) total = algebra.Combine(initial, total);
  Values results;
  for (size_t i = 0; i < total.size(); ++i) results.push_back(algebra.Narrow(total, i));
  return results;
}

Values Emitter::ReduceOrContract(const Instruction& fold, const Place& place) {
  return Fold(fold, place, [&](const FoldAlgebra& algebra, const Place& inner) {
    Contribution term;
    for (int i = 0; i < algebra.term_size(); ++i) {
      const Contribution element = Operand(fold, i, {place.index, inner.mask}, inner.index);
      if (element.values.empty()) return Contribution();
      term.values.push_back(algebra.Widen(element.values[0], i));
      if (i == 0) term.exists = element.exists;  // Only a window's input has gaps.
    }
    return term;
  });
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
  return Fold(instruction, place, [&](const FoldAlgebra& algebra, const Place& inner) {
    const auto window =
        addressing_.Guard(MapOperand(addressing_.atoms(), instruction, 1, place.index, inner.index),
                          source.shape().dims(), place.mask);
    if (!window) return Contribution();
    return Contribution{{algebra.Widen(Evaluate(source, window->place), 1)},
                        Both(window->exists, IsSelected(instruction, place, window->place))};
  })[0];
}

}  // namespace chorus::compile
