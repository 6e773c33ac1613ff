#include "chorus/runtime/compile/cuda/kernels.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/rows.h"
#include "chorus/runtime/compile/index/access.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// A thread evaluates at most this many instructions for the sake of wide accesses.
constexpr int64_t kMaxWidenedInstructions = 1000;

bool IsBatch(const Instruction& fusion) {
  return std::ranges::count(fusion.callee()->instructions(), kFusion, &Instruction::opcode) > 0;
}

}  // namespace

Scheme SchemeOf(const Instruction& instruction) {
  if (instruction.opcode() == kSort) return {WriteSort, SortScratchBytes};
  if (instruction.opcode() == kTopK) return {WriteTopK, TopKScratchBytes};
  if (instruction.opcode() != kFusion) return {};
  if (instruction.attributes().fusion_kind == hlo::FusionKind::kCustom) return {WriteRepair};
  if (IsBatch(instruction)) return {WriteBatch};
  const Instruction& root = *instruction.callee()->root();
  if (IsStoredInPieces(root)) {
    if (root.opcode() == kScatter) return {WriteScatter, ScatterScratchBytes};
    return {root.opcode() == kReduceWindow ? WriteScan : WriteLoop};
  }
  if (RowsOf(*instruction.callee()).length > 1) return {WriteRows};
  if (IsCooperativeFold(instruction)) return {WriteCooperativeFold, FoldScratchBytes};
  return {IsTransposing(instruction) ? WriteTransposing : WriteLoop};
}

// In these kernels a thread reads its own elements of such an operand before it writes any.
bool KernelsMayShare(const Instruction& instruction, const hlo::LeafAlias& pair) {
  const auto write = SchemeOf(instruction).write;
  if (write != WriteLoop && write != WriteRows && write != WriteBatch) return false;
  const hlo::Computation& fused = *instruction.callee();
  const Instruction &operand = *fused.parameter(pair.operand),
                    &output =
                        *Outputs(fused)[fused.root()->opcode() == kTuple ? pair.result_leaf : 0];
  if (write == WriteBatch) {
    const bool is_leaf = output.opcode() == kGetTupleElement;
    const Instruction& member = is_leaf ? *output.operand(0) : output;
    return std::ranges::all_of(operand.uses(), [&](const hlo::Use& use) {
      return use.user == &member &&
             KernelsMayShare(member, {is_leaf ? output.tuple_index() : 0, use.operand});
    });
  }
  const RowLayout rows = RowsOf(fused);
  return output.shape().is_array() && !IsStoredInPieces(output) &&
         !IsSubByte(output.shape().type()) && output.shape().element_count() == rows.elements() &&
         operand.shape().element_count() == rows.elements() && StaysInRows(operand, rows);
}

const Instruction& HeroOf(const Instruction& fusion) {
  const Instruction& root = *fusion.callee()->root();
  return root.opcode() == kGetTupleElement ? *root.operand(0) : root;
}

int64_t VectorWidth(const Instruction& fusion) {
  const hlo::Computation& fused = *fusion.callee();
  int narrowest = kVectorAlignment;
  for (const Instruction* output : Outputs(fused))
    narrowest = std::min(narrowest, HostByteWidth(output->shape().type()));
  const int64_t count = Outputs(fused)[0]->shape().element_count();
  for (const Instruction* operand : fused.parameters()) {
    if (operand->shape().element_count() >= count)
      narrowest = std::min(narrowest, HostByteWidth(operand->shape().type()));
  }
  int64_t width = kVectorAlignment / narrowest;
  while (width > 1 && width * fused.instruction_count() > kMaxWidenedInstructions) width /= 2;
  return width;
}

}  // namespace chorus::compile
