#include "chorus/runtime/compile/computation_set.h"

#include <algorithm>

#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using hlo::Instruction;

// Depth first from the root, which gives equal computations equal orders.
struct Walk {
  explicit Walk(const Computation& computation) {
    for (std::vector<const Instruction*> pending = {computation.root()}; !pending.empty();) {
      const Instruction* next = pending.back();
      pending.pop_back();
      const auto [entry, added] = numbers.try_emplace(next, order.size());
      visits.push_back(entry->second);
      if (!added) continue;
      order.push_back(next);
      pending.insert(pending.end(), next->operands().begin(), next->operands().end());
    }
  }

  std::unordered_map<const Instruction*, size_t> numbers;
  std::vector<const Instruction*> order;
  std::vector<size_t> visits;
};

bool Same(const Computation* a, const Computation* b);

bool SameOperation(const Instruction* a, const Instruction* b) {
  return a->opcode() == b->opcode() && a->shape() == b->shape() &&
         a->operand_count() == b->operand_count() && a->tuple_index() == b->tuple_index() &&
         a->attributes() == b->attributes() &&
         std::ranges::equal(a->callees(), b->callees(), Same) &&
         (a->literal() && b->literal() ? *a->literal() == *b->literal()
                                       : a->literal() == b->literal());
}

bool Same(const Computation* a, const Computation* b) {
  if (a == b) return true;
  const Walk first(*a), second(*b);
  return a->parameter_count() == b->parameter_count() && first.visits == second.visits &&
         std::ranges::equal(first.order, second.order, SameOperation);
}

}  // namespace

const Computation& ComputationSet::Representative(const Computation& computation) {
  const Computation*& known = known_[&computation];
  if (known != nullptr) return *known;
  size_t hash = 0;
  for (const Instruction* instruction : computation.instructions()) {
    size_t own = static_cast<size_t>(instruction->opcode()) + 1;
    for (int64_t dim : instruction->shape().dims()) own = own * 1000003 + dim;
    for (const hlo::SliceDim& dim : instruction->attributes().slice)
      own = own * 1000003 + dim.start;
    if (const Literal* literal = instruction->literal()) {
      for (const std::byte byte : literal->bytes()) own = own * 257 + static_cast<size_t>(byte);
    }
    hash += own * own;
  }
  std::vector<const Computation*>& alike = by_hash_[hash];
  const auto found =
      std::ranges::find_if(alike, [&](auto* other) { return Same(other, &computation); });
  known = found != alike.end() ? *found : alike.emplace_back(&computation);
  return *known;
}

}  // namespace chorus::compile
