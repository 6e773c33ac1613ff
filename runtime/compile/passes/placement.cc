#include "chorus/runtime/compile/passes/placement.h"

#include <algorithm>

#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/text_attributes.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/memory_space.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

bool IsOffDevice(const Shape& shape) {
  return KindOfMemorySpace(shape.memory_space()) != MemoryKind::kDevice ||
         std::ranges::any_of(shape.elements(), IsOffDevice);
}

std::string MemoryKindName(const Instruction& call) {
  const std::string& target = call.attributes().target;
  if (target == "MoveToHost") return "pinned_host";
  if (target == "MoveToDevice") return "device";
  return FrontendAttribute(call.attributes().other, "_xla_buffer_placement");
}

std::optional<int> SpaceOf(const Instruction& call) {
  const std::string name = MemoryKindName(call);
  if (name == "pinned_host" || name == "unpinned_host") return kHostMemorySpace;
  return name == "device" ? std::optional(0) : std::nullopt;
}

// The dynamic-update-slice that writes `copy` into a larger array, if nothing else uses the copy.
Op OnlyUpdatedWith(Op copy) {
  for (Op x = copy; x->uses().size() == 1 && !x->is_root(); x = x->uses()[0].user) {
    const auto [user, operand] = x->uses()[0];
    if (user->opcode() == kDynamicUpdateSlice && operand == 1) return user;
    if (user->opcode() != kReshape) break;
  }
  return nullptr;
}

}  // namespace

bool IsPlacement(const Instruction& instruction) {
  if (instruction.operand_count() != 1) return false;
  const Shape &from = instruction.operand(0)->shape(), &to = instruction.shape();
  if (instruction.opcode() == kCopy) return IsOffDevice(from) || IsOffDevice(to);
  const std::string& target = instruction.attributes().target;
  return instruction.opcode() == kCustomCall && from.Compatible(to) &&
         (target == "annotate_device_placement" || target == "MoveToHost" ||
          target == "MoveToDevice");
}

std::string WhyNotPlaced(const Instruction& instruction) {
  if (instruction.opcode() != kCustomCall || !IsPlacement(instruction) || SpaceOf(instruction)) {
    return "";
  }
  return Cat("the memory kind \"", MemoryKindName(instruction), "\"");
}

Op LowerPlacement(Op placement) {
  const std::vector<Shape> leaves = placement->shape().Leaves();
  return MapLeaves(placement->operand(0), [&](Op leaf, int64_t number) {
    return CopyToSpace(leaf, placement->opcode() == kCopy ? leaves[number].memory_space()
                                                          : SpaceOf(*placement).value_or(0));
  });
}

Op CopyToSpace(Op array, int space) {
  if (!array->shape().is_array()) return array;
  return array->parent()->Add(kCopy, array->shape().WithMemorySpace(space), {array});
}

EntrySpaces::EntrySpaces(hlo::Module& module) : entry_(*module.entry()) {
  std::vector<Shape> own;
  for (const Op parameter : entry_.parameters()) own.push_back(parameter->shape());
  own.push_back(entry_.root()->shape());
  own = Shape::Tuple(own).Leaves();
  for (const Shape& stated : EntryLayout(module).Leaves()) {
    const Shape& leaf = IsOffDevice(stated) ? stated : own[spaces_.size()];
    spaces_.push_back(IsOffDevice(leaf) ? leaf.memory_space() : 0);
  }
  const auto is_copy = [](Op instruction) { return instruction->opcode() == kCopy; };
  if (std::ranges::none_of(entry_.instructions(), is_copy) &&
      std::ranges::count(spaces_, 0) == std::ssize(spaces_)) {
    spaces_.clear();
    return;
  }
  const int64_t first_result = std::ssize(spaces_) - entry_.root()->shape().leaf_count();
  entry_.set_root(MapLeaves(entry_.root(), [&](Op leaf, int64_t number) {
    if (!is_copy(leaf)) return leaf;
    if (IsOffDevice(leaf->shape())) spaces_[first_result + number] = leaf->shape().memory_space();
    while (is_copy(leaf)) leaf = leaf->operand(0);
    return leaf;
  }));
}

void EntrySpaces::Apply() const {
  if (spaces_.empty()) return;
  size_t next = 0;
  for (const Op parameter : entry_.parameters()) {
    std::vector<Shape> leaves = parameter->shape().Leaves();
    for (Shape& leaf : leaves) leaf = leaf.WithMemorySpace(spaces_[next++]);
    parameter->set_shape(parameter->shape().WithLeaves(leaves));
  }
  entry_.set_root(MapLeaves(entry_.root(), [&](Op leaf, int64_t number) {
    const int space = spaces_[next + number];
    return space == leaf->shape().memory_space() ? leaf : CopyToSpace(leaf, space);
  }));
}

void Offload(hlo::Module& module) {
  Ops copies;
  bool leaves_device = false;
  for (const hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->instructions()) {
      leaves_device |= IsOffDevice(instruction->shape());
      if (instruction->opcode() == kCopy) copies.push_back(instruction);
    }
  }
  for (const Op copy : copies) {
    const Op update = IsOffDevice(copy->shape()) ? OnlyUpdatedWith(copy) : nullptr;
    if (update != nullptr) {
      update->set_shape(update->shape().WithMemorySpace(copy->shape().memory_space()));
    }
    if (update != nullptr || !leaves_device) Replace(copy, copy->operand(0));
  }
}

}  // namespace chorus::compile
