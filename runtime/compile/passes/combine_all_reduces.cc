#include <algorithm>
#include <unordered_map>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// Beyond this, the meeting costs nothing beside the data, and waiting only holds memory.
constexpr int64_t kMaxCombinedBytes = int64_t{32} << 20;

struct Batch {
  int depth;
  int64_t bytes;
  Ops members;
};

bool CanJoin(const Batch& batch, Op all_reduce, int depth) {
  const Op first = batch.members[0];
  return batch.depth == depth &&
         batch.bytes + all_reduce->shape().device_bytes() <= kMaxCombinedBytes &&
         first->shape().type() == all_reduce->shape().type() &&
         SimpleReducer(*first->callee()) == SimpleReducer(*all_reduce->callee()) &&
         first->attributes().collective.replica_groups ==
             all_reduce->attributes().collective.replica_groups;
}

void Combine(hlo::Computation& computation) {
  // With equally many all-reduces on the longest path to each, neither depends on the other.
  std::unordered_map<Op, int> depths;
  std::vector<Batch> batches;
  for (const Op instruction : computation.PostOrder()) {
    // A side effect has an order that the paths do not show.
    if (instruction->HasSideEffect() || !instruction->control_predecessors().empty()) return;
    int depth = 0;
    for (const Op operand : instruction->operands()) depth = std::max(depth, depths[operand]);
    const bool combines = instruction->opcode() == kAllReduce && instruction->shape().is_array() &&
                          SimpleReducer(*instruction->callee());
    depths[instruction] = depth + (combines ? 1 : 0);
    if (!combines) continue;
    auto batch =
        std::ranges::find_if(batches, [&](auto& b) { return CanJoin(b, instruction, depth); });
    if (batch == batches.end()) batch = batches.insert(batch, {depth, 0});
    batch->bytes += instruction->shape().device_bytes();
    batch->members.push_back(instruction);
  }
  for (const Batch& batch : batches) {
    if (batch.members.size() == 1) continue;
    Ops operands;
    for (const Op member : batch.members) operands.push_back(member->operand(0));
    const Op combined = computation.AddClone(*batch.members[0], operands);
    combined->set_shape(computation.AddTuple(operands)->shape());
    for (size_t i = 0; i < operands.size(); ++i) Replace(batch.members[i], Element(combined, i));
  }
  computation.RemoveDeadInstructions();
}

}  // namespace

void CombineAllReduces(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) Combine(*computation);
}

}  // namespace chorus::compile
