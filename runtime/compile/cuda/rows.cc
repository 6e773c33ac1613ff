#include "chorus/runtime/compile/cuda/rows.h"

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "chorus/runtime/compile/index/access.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// A few very long rows are better spread over many blocks, though that takes more launches.
constexpr int64_t kLongRow = 32768, kEnoughRows = 64;

// Whether `dims` are the first dimensions of `shape`, in order. Those of size 1 do not count.
bool AreLeading(const hlo::Dims& dims, const Shape& shape) {
  int64_t next = 0;
  for (const int64_t d : dims) {
    if (shape.dim(d) == 1) continue;
    while (next < d && shape.dim(next) == 1) ++next;
    if (next++ != d) return false;
  }
  return true;
}

bool KeepsRows(const hlo::Use& use, const RowLayout& rows) {
  const Instruction& user = *use.user;
  if (user.opcode() == kReduce) return use.operand == 0 && ReducedRows(user) == rows;
  if (!user.shape().is_array()) return user.opcode() == kTuple;
  const int64_t from = user.operand(use.operand)->shape().element_count();
  const int64_t to = user.shape().element_count();
  if (user.opcode() == kBroadcast) {
    return (from == to || (from == rows.count && to == rows.elements())) &&
           AreLeading(user.dimensions(), user.shape());
  }
  return from == to && (hlo::IsElementwise(user.opcode()) || user.opcode() == kReshape ||
                        user.opcode() == kBitcastConvert);
}

}  // namespace

std::optional<RowLayout> ReducedRows(const Instruction& instruction) {
  if (instruction.opcode() != kReduce || !instruction.shape().is_array() ||
      !MayReorder(instruction) || IsSubByte(instruction.shape().type())) {
    return std::nullopt;
  }
  const Shape& input = instruction.operand(0)->shape();
  hlo::Dims kept;
  for (int64_t d = 0; d < input.rank(); ++d) {
    if (std::ranges::count(instruction.dimensions(), d) == 0) kept.push_back(d);
  }
  if (input.element_count() == 0 || !AreLeading(kept, input)) return std::nullopt;
  const int64_t count = instruction.shape().element_count();
  const RowLayout rows = {count, input.element_count() / count};
  if (rows.length == 1 || (rows.length > kLongRow && rows.count < kEnoughRows)) return std::nullopt;
  return rows;
}

RowLayout RowsOf(const hlo::Computation& fused) {
  for (const Instruction* member : fused.instructions()) {
    if (const std::optional<RowLayout> rows = ReducedRows(*member)) return *rows;
  }
  return {Outputs(fused)[0]->shape().element_count()};
}

bool StaysInRows(const Instruction& array, const RowLayout& rows) {
  const int64_t count = array.shape().element_count();
  if (!array.shape().is_array() || (count != rows.count && count != rows.elements())) return false;
  std::vector<const Instruction*> pending = {&array};
  std::unordered_set<const Instruction*> seen;
  while (!pending.empty()) {
    const Instruction* reached = pending.back();
    pending.pop_back();
    for (const hlo::Use& use : reached->uses()) {
      if (!KeepsRows(use, rows)) return false;
      if (seen.insert(use.user).second) pending.push_back(use.user);
    }
  }
  return true;
}

}  // namespace chorus::compile
