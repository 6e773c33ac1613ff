#include <unordered_set>

#include "chorus/runtime/plan/plan.h"

namespace chorus::plan {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// Whether element i in the memory of `user` depends on `operand` only through its element i.
bool KeepsPositions(const Instruction& user, const Instruction& operand) {
  const Shape &to = user.shape(), &from = operand.shape();
  if (!to.is_array() || !from.is_array() || to.element_count() != from.element_count())
    return false;
  if (user.opcode() == kBitcast) return true;
  if (user.opcode() == kReshape) return to.is_row_major() && from.is_row_major();
  return IsElementwise(user.opcode()) && to.minor_to_major() == from.minor_to_major();
}

const Instruction* BeforeBitcasts(const Instruction* it) {
  while (it->opcode() == kBitcast && it->operand(0)->uses().size() == 1) it = it->operand(0);
  return it;
}

// Whether `output` is `parameter` with a part overwritten, and nothing else reads `parameter`.
bool OnlyUpdates(const Instruction& parameter, const Instruction& output) {
  const Instruction& update = *BeforeBitcasts(&output);
  if (update.opcode() != kDynamicUpdateSlice && update.opcode() != kScatter) return false;
  return parameter.uses().size() == 1 && update.operand(0)->uses().size() == 1 &&
         BeforeBitcasts(update.operand(0)) == &parameter &&
         (update.is_root() || update.uses().size() == 1);
}

// Whether everything that depends on `parameter` does so position by position, and feeds no
// other result than `output`.
bool OnlyMaps(const Instruction& parameter, const Instruction& output) {
  std::vector<const Instruction*> pending = {&parameter};
  std::unordered_set<const Instruction*> seen;
  while (!pending.empty()) {
    const Instruction* at = pending.back();
    pending.pop_back();
    for (const hlo::Use& use : at->uses()) {
      if (at == &output && use.user->is_root()) continue;
      if (!KeepsPositions(*use.user, *at)) return false;
      if (seen.insert(use.user).second) pending.push_back(use.user);
    }
  }
  return seen.contains(&output);
}

bool FusionMayShare(const Instruction& fusion, const hlo::LeafAlias& pair) {
  const Instruction& parameter = *fusion.callee()->parameter(pair.operand);
  const Instruction* output = fusion.callee()->root();
  if (output->opcode() == kTuple && output->shape().leaf_count() == output->operand_count()) {
    output = output->operand(pair.result_leaf);
  }
  if (!parameter.shape().is_array() || !output->shape().is_array()) return false;
  return OnlyUpdates(parameter, *output) || OnlyMaps(parameter, *output);
}

}  // namespace

bool IsFree(const Instruction& instruction) {
  switch (instruction.opcode()) {
    case kAddDependency:
    case kBitcast:
    case kConstant:
    case kDomain:
    case kGetTupleElement:
    case kOptimizationBarrier:
    case kParameter:
    case kTuple:
      return true;
    default:
      return false;
  }
}

std::vector<hlo::LeafAlias> InPlaceResults(const Instruction& instruction) {
  if (instruction.opcode() != kDynamicUpdateSlice && instruction.opcode() != kScatter) {
    return instruction.attributes().aliasing;
  }
  std::vector<hlo::LeafAlias> pairs;
  for (int64_t i = 0; i < instruction.shape().leaf_count(); ++i) pairs.push_back({i, i, 0});
  return pairs;
}

bool MayShareByDefault(const Instruction& user, const hlo::LeafAlias& pair) {
  switch (user.opcode()) {
    case kFusion:
      return FusionMayShare(user, pair);
    case kAllReduce:
    case kSort:
      return pair.operand == pair.result_leaf;
    default:
      return IsElementwise(user.opcode()) && KeepsPositions(user, *user.operand(pair.operand));
  }
}

}  // namespace chorus::plan
