// A small kernel takes less time than its launch. Three kinds share launches, because that hardly
// ties the schedule: those that read only parameters, those that only give results, and updates in
// place that are equally far from the parameters.

#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "chorus/runtime/compile/cuda/fewer_launches.h"
#include "chorus/runtime/compile/cuda/kernels.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// A large GPU moves this many bytes in about the time of two launches.
constexpr int64_t kSmallBytes = 16 << 20;
// A batch holds the memory of all its members at once.
constexpr int64_t kMaxBatchBytes = 64 << 20;
constexpr size_t kMaxMembers = 16, kMaxOperands = 32;
constexpr int kLast = std::numeric_limits<int>::max();

// Whether the value is there before the computation's first step.
bool IsGiven(Op x) {
  x = BeforeBitcasts(x);
  return x->opcode() == kGetTupleElement ? IsGiven(x->operand(0))
                                         : x->opcode() == kParameter || x->opcode() == kConstant;
}

bool OnlyGivesResults(Op x) {
  return std::ranges::all_of(x->users(), [](Op user) {
    const hlo::Opcode opcode = user->opcode();
    return (opcode == kTuple || opcode == kGetTupleElement || opcode == kBitcast) &&
           OnlyGivesResults(user);
  });
}

bool HasOneReader(Op x) {
  return x->uses().size() == 1 && (x->opcode() != kBitcast || HasOneReader(x->operand(0)));
}

// Whether an instruction besides `reader` takes over the memory of the array.
bool IsUpdatedByAnother(Op array, Op reader) {
  return std::ranges::any_of(array->uses(), [&](const hlo::Use& use) {
    if (use.user->opcode() == kBitcast) return IsUpdatedByAnother(use.user, reader);
    return use.user != reader && std::ranges::count(use.user->attributes().aliasing, use.operand,
                                                    &hlo::LeafAlias::operand) > 0;
  });
}

/// The bytes that a loop writes, and those of the arrays that it may keep alive or keep from being
/// overwritten. One that `is_first` in its computation does neither. Nothing if `x` should keep a
/// launch of its own.
std::optional<int64_t> BytesInBatch(Op x, bool is_first) {
  if (x->opcode() != kFusion || SchemeOf(*x).write != WriteLoop || x->shape().device_bytes() == 0)
    return std::nullopt;
  // An array may have to be copied once its update, or another reader, is tied to other work.
  const bool updates = !x->attributes().aliasing.empty();
  if (updates && !HasOneReader(x->operand(0))) return std::nullopt;
  int64_t bytes = (updates ? x->callee()->root()->operand(1) : x)->shape().device_bytes();
  for (int i = updates ? 1 : 0; i < x->operand_count(); ++i) {
    if (IsUpdatedByAnother(BeforeBitcasts(x->operand(i)), x)) return std::nullopt;
    if (!is_first) bytes += x->operand(i)->shape().device_bytes();
  }
  return bytes <= kSmallBytes && x->operands().size() <= kMaxOperands ? std::optional(bytes)
                                                                      : std::nullopt;
}

// Neither could then write its result over that array.
bool ShareAnArray(Op a, Op b) {
  return std::ranges::any_of(a->operands(), [&](Op operand) {
    return operand->shape().element_count() > 1 &&
           std::ranges::count(b->operands(), BeforeBitcasts(operand), BeforeBitcasts) > 0;
  });
}

void Build(const Ops& members) {
  if (members.size() < 2) return;
  hlo::Computation& computation = *members[0]->parent();
  hlo::Computation& fused = *computation.parent()->AddComputation("batch_" + members[0]->name());
  Ops inputs, leaves;
  hlo::Attributes attributes;
  for (const Op member : members) {
    if (!member->attributes().aliasing.empty())
      attributes.aliasing.push_back({std::ssize(leaves), std::ssize(inputs), 0});
    Ops arguments;
    for (const Op operand : member->operands()) {
      inputs.push_back(operand);
      arguments.push_back(fused.AddParameter(operand->shape()));
    }
    MapLeaves(fused.AddClone(*member, arguments),
              [&](Op leaf, int64_t) { return leaves.emplace_back(leaf); });
  }
  fused.set_root(fused.AddTuple(leaves));
  const Op batch =
      computation.Add(kFusion, fused.root()->shape(), inputs, std::move(attributes), {&fused});
  batch->set_name(members[0]->name());
  batch->CopyOriginFrom(*members[0]);
  int64_t next = 0;
  for (const Op member : members) {
    Ops results;
    for (int64_t i = 0; i < member->shape().leaf_count(); ++i)
      results.push_back(Element(batch, next++));
    Replace(member, member->shape().is_tuple() ? computation.AddTuple(results) : results[0]);
  }
}

}  // namespace

void BatchKernels(hlo::Computation& computation) {
  struct Batch {
    Ops members;
    int64_t bytes = 0;
  };
  // Kernels of one depth are independent, and joining them makes no cycle.
  std::map<int, std::vector<Batch>> batches;
  const Ops order = computation.PostOrder();
  std::unordered_map<Op, Ops> before = Prerequisites(order);
  std::unordered_map<Op, int> depths;
  for (const Op x : order) {
    if (IsGiven(x)) continue;
    int depth = 1;
    for (const Op earlier : before[x]) depth = std::max(depth, depths[earlier] + 1);
    depths[x] = depth;
    if (OnlyGivesResults(x)) depth = kLast;
    const std::optional<int64_t> bytes = BytesInBatch(x, depth == 1);
    if (!bytes) continue;
    if (depth != 1 && depth != kLast && x->attributes().aliasing.empty()) continue;
    std::vector<Batch>& alike = batches[depth];
    if (alike.empty() || alike.back().members.size() == kMaxMembers ||
        alike.back().bytes + *bytes > kMaxBatchBytes ||
        std::ranges::any_of(alike.back().members,
                            [&](Op other) { return ShareAnArray(x, other); })) {
      alike.emplace_back();
    }
    alike.back().members.push_back(x);
    alike.back().bytes += *bytes;
  }
  for (const auto& [depth, alike] : batches) {
    for (const Batch& batch : alike) Build(batch.members);
  }
  computation.RemoveDeadInstructions();
}

}  // namespace chorus::compile
