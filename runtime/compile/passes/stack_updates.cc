#include "chorus/runtime/compile/passes/stack_updates.h"

#include <algorithm>

#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

Op BeforeReshapes(Op x) { return x->opcode() == kReshape ? BeforeReshapes(x->operand(0)) : x; }

Ops StartsOf(Op update) { return {update->operands().begin() + 2, update->operands().end()}; }

// Whether `x` is the only instruction that takes its element of the state.
bool IsSoleElement(Op x) {
  const Op state = x->parent()->parameter(0);
  return x->opcode() == kGetTupleElement && x->operand(0) == state &&
         std::ranges::count(state->users(), x->tuple_index(), &hlo::Instruction::tuple_index) == 1;
}

// Whether the loop writes each layer of a stack once with `put`, and reads none of them.
bool FillsStack(Op loop, const LoopCounter& counter, Op put, int64_t element) {
  if (put->opcode() != kDynamicUpdateSlice || put->shape().rank() < 2 || put->uses().size() != 1)
    return false;
  const Op stack = put->operand(0);
  hlo::Dims layer = stack->shape().dims();
  const int64_t layers = std::exchange(layer[0], 1);
  const auto position = AsCounterFunction(*put->operand(2), counter, layers - 1);
  return IsSoleElement(stack) && stack->tuple_index() == element && stack->uses().size() == 1 &&
         !IsResultUsed(*loop->while_condition()->parameter(0), element) &&
         put->operand(1)->shape().dims() == layer && layers == counter.trips && position &&
         position->slope != 0;
}

bool UpdateStackInPlace(Op loop, const LoopCounter& counter, int64_t element) {
  const Op next = loop->while_body()->root(), put = next->operand(element);
  if (!FillsStack(loop, counter, put, element)) return false;
  const hlo::Dims& dims = put->shape().dims();
  const hlo::Dims layer(dims.begin() + 1, dims.end());
  Ops updates;
  Op taken = BeforeReshapes(put->operand(1));
  for (; taken->opcode() == kDynamicUpdateSlice && taken->shape().dims() == layer &&
         taken->operand(2)->shape() == put->operand(2)->shape();
       taken = BeforeReshapes(taken->operand(0))) {
    updates.insert(updates.begin(), taken);
  }
  if (updates.empty() || taken->opcode() != kDynamicSlice ||
      taken->shape() != put->operand(1)->shape() || taken->operand(1) != put->operand(2)) {
    return false;
  }
  const Op source = taken->operand(0);
  if (!IsSoleElement(source) || source->shape() != put->shape() ||
      next->operand(source->tuple_index()) != source) {
    return false;
  }

  // A layer is still the source's until its own iteration, which is when it is read.
  Ops initial = loop->operand(0)->operands();
  initial[element] = initial[source->tuple_index()];
  loop->SetOperand(0, loop->parent()->AddTuple(initial));
  Op stack = put->operand(0);
  taken->SetOperand(0, stack);
  for (const Op update : updates) {
    Ops starts = StartsOf(update);
    starts.insert(starts.begin(), put->operand(2));
    hlo::Dims sizes = update->operand(1)->shape().dims();
    sizes.insert(sizes.begin(), 1);
    stack = DynamicUpdate(stack, Reshape(update->operand(1), sizes), starts);
    Replace(update, Reshape(DynamicSlice(stack, StartsOf(put), taken->shape().dims()), layer));
  }
  Replace(put, stack);
  return true;
}

}  // namespace

bool UpdateStacksInPlace(Op loop, const LoopCounter& counter) {
  bool changed = false;
  for (int element = 0; element < loop->operand(0)->operand_count(); ++element)
    changed |= UpdateStackInPlace(loop, counter, element);
  return changed;
}

}  // namespace chorus::compile
