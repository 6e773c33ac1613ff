#include "chorus/runtime/compile/passes/guarded_updates.h"

#include <algorithm>

#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/windows.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// The array must be this many times larger than its updates, and worth their kernels.
constexpr int64_t kMinRatio = 8, kMinElements = 256;
constexpr size_t kMaxUpdates = 32;

Op NewElements(Op update) { return update->operand(update->opcode() == kScatter ? 2 : 1); }
Ops Starts(Op update) { return {update->operands().begin() + 2, update->operands().end()}; }

// The elements of `array` at the places of `update`.
Op Read(Op update, Op array) {
  return update->opcode() == kScatter
             ? Windows::Of(*update).Read(array)
             : DynamicSlice(array, Starts(update), NewElements(update)->shape().dims());
}

Op Write(Op update, Op array, Op elements) {
  return update->opcode() == kScatter ? Windows::Of(*update).Write(array, elements)
                                      : DynamicUpdate(array, elements, Starts(update));
}

// `array` and the versions that it was updated from, oldest first.
Ops Versions(Op array) {
  Ops versions = {array};
  while (versions.size() <= kMaxUpdates && IsUpdate(*versions.back())) {
    versions.push_back(versions.back()->operand(0));
  }
  std::ranges::reverse(versions);
  return versions;
}

// Takes the `updates` that turned `before` into `after` back, unless `condition` is `wanted`.
Op Undo(std::span<const Op> updates, Op before, Op after, Op condition, bool wanted) {
  for (const Op update : updates) {
    const Op kept = Read(update, after), old = Read(update, before);
    after = Write(update, after,
                  Where(Read(update, condition), wanted ? kept : old, wanted ? old : kept));
  }
  return after;
}

}  // namespace

Op SelectWhereUpdated(Op select) {
  const Shape& shape = select->shape();
  if (shape.element_count() < kMinElements) return nullptr;
  const Ops yes = Versions(select->operand(1)), no = Versions(select->operand(2));
  const auto last_shared =
      std::ranges::find_first_of(yes.rbegin(), yes.rend(), no.begin(), no.end());
  if (last_shared == yes.rend()) return nullptr;
  const std::span if_true(last_shared.base(), yes.end());
  const std::span if_false(std::ranges::find(no, *last_shared) + 1, no.end());
  int64_t updated = 0;
  for (const auto& updates : {if_true, if_false}) {
    for (const Op update : updates) updated += NewElements(update)->shape().element_count();
  }
  if (updated > shape.element_count() / kMinRatio) return nullptr;

  Op condition = select->operand(0);
  if (condition->shape().rank() == 0) condition = Broadcast(condition, shape.dims());
  // Where the condition holds, `before` is still the shared version. An update combines each
  // element only with itself, so the other side's can start from it.
  const Op before = Undo(if_false, *last_shared, no.back(), condition, false);
  Op after = if_false.empty() ? yes.back() : before;
  for (const Op update : if_true.first(if_false.empty() ? 0 : if_true.size())) {
    Ops operands = update->operands();
    operands[0] = after;
    after = select->parent()->AddClone(*update, operands);
  }
  return Undo(if_true, before, after, condition, true);
}

}  // namespace chorus::compile
