#include "chorus/runtime/compile/passes/stack_updates.h"

#include <algorithm>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

Op BeforeReshapes(Op x) { return x->opcode() == kReshape ? BeforeReshapes(x->operand(0)) : x; }

bool HasOneUse(Op x) {
  return x->uses().size() == 1 && (x->opcode() != kReshape || HasOneUse(x->operand(0)));
}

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

// Whether `x` changes part of a layer, and could as well be given the number of that layer.
bool IsLayerUpdate(Op x, const hlo::Dims& layer, Op number) {
  // If the version before had other readers, each iteration might copy the whole stack for them.
  if (!IsUpdate(*x) || x->shape().dims() != layer || !HasOneUse(x->operand(0))) return false;
  if (x->opcode() == kDynamicUpdateSlice) return x->operand(2)->shape() == number->shape();
  // Updates that may collide can need working space as large as their array.
  return x->operand(1)->shape().type() == number->shape().type() && MostUpdatesPerElement(*x) == 1;
}

Op UpdateInStack(Op stack, Op number, Op update) {
  if (update->opcode() == kDynamicUpdateSlice) {
    Ops starts = StartsOf(update);
    starts.insert(starts.begin(), number);
    hlo::Dims sizes = update->operand(1)->shape().dims();
    sizes.insert(sizes.begin(), 1);
    return DynamicUpdate(stack, Reshape(update->operand(1), sizes), starts);
  }
  hlo::IndexingDims dims = update->attributes().indexing;
  for (hlo::Dims* group : {&dims.collapsed, &dims.index_map, &dims.operand_batching}) {
    for (int64_t& d : *group) ++d;
  }
  for (hlo::Dims* group : {&dims.collapsed, &dims.index_map}) group->insert(group->begin(), 0);
  hlo::Dims sizes = update->operand(1)->shape().dims();
  if (dims.index_vector_dim == std::ssize(sizes)) sizes.push_back(1);
  const Op indices = Reshape(update->operand(1), sizes);
  sizes[dims.index_vector_dim] = 1;
  return stack->parent()->Add(
      kScatter, stack->shape(),
      {stack, Concatenate({Broadcast(number, sizes), indices}, dims.index_vector_dim),
       update->operand(2)},
      {.indexing = dims}, update->callees());
}

bool UpdateStackInPlace(Op loop, const LoopCounter& counter, int64_t element) {
  const Op next = loop->while_body()->root(), put = next->operand(element);
  if (!FillsStack(loop, counter, put, element)) return false;
  const hlo::Dims& dims = put->shape().dims();
  const hlo::Dims layer(dims.begin() + 1, dims.end());
  Ops updates;
  Op taken = BeforeReshapes(put->operand(1));
  for (; IsLayerUpdate(taken, layer, put->operand(2)); taken = BeforeReshapes(taken->operand(0))) {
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
    stack = UpdateInStack(stack, put->operand(2), update);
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
