#include "chorus/runtime/compile/host/outlined_contraction.h"

#include <algorithm>

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

const Instruction& SumsOf(const Instruction& root) {
  if (root.opcode() != kFusion) return root;
  return **std::ranges::find_if(root.operands(), [](auto* x) { return x->opcode() != kParameter; });
}

// Counts the depth, and the offsets in one array, in pairs.
void Halve(Contraction& shape, int64_t Axis::* stride) {
  for (Axes* axes : {&shape.batch, &shape.rows, &shape.columns, &shape.depth}) {
    for (Axis& axis : *axes) axis.*stride /= 2;
  }
  shape.depth.back().*stride = 1;
}

}  // namespace

bool IsStoredInPairs(const ContractionLoops& loops, const ContractionLoops::Source& source) {
  const Atom* inner = loops.variables().depth.back();
  return source.array->shape().type() == ElementType::kBF16 && source.offset.constant() % 2 == 0 &&
         source.offset.FactorOf(inner) == 1 && inner->max % 2 == 1 &&
         std::ranges::all_of(source.offset.terms(), [&](const Affine::Term& term) {
           return term.atom == inner || term.factor % 2 == 0;
         });
}

OutlinedContraction::OutlinedContraction(AtomPool& atoms, const Instruction& fusion)
    : routine(fusion.attributes().target),
      epilogue(fusion.callee()->root()->opcode() == kFusion ? fusion.callee()->root() : nullptr),
      sums(SumsOf(*fusion.callee()->root())),
      product(sums.opcode() == kTranspose ? *sums.operand(0) : sums),
      loops(atoms, product, &sums == &product ? nullptr : &sums,
            routine == kSkinny ? std::optional(LargerOperand(product)) : std::nullopt),
      a(loops.SourceOf(1 - loops.column_operand())),
      b(loops.SourceOf(loops.column_operand())) {
  const bool is_bf16 = product.operand(0)->shape().type() == ElementType::kBF16;
  produced = b.array->opcode() != kParameter || (is_bf16 && !IsStoredInPairs(loops, b));
  if (produced) b = loops.StorageOf(loops.column_operand());
  shape = loops.Describe(a.offset, b.offset);
  shape.b_bits = b.array->opcode() == kParameter ? BitWidth(b.array->shape().type()) : 0;
  shape.pairs = is_bf16 && (routine == kGemm || shape.b_along_depth);
  if (!shape.pairs || routine != kGemm) return;

  shape.depth.back().size /= 2;
  Halve(shape, &Axis::a);
  shape.a_offset /= 2;
  // The strides of a `b` that is produced serve only to prefetch, so an odd one may be rounded.
  if (shape.b_along_depth) {
    Halve(shape, &Axis::b);
    shape.b_offset /= 2;
    shape.b_bits *= 2;
  } else {
    shape.depth.back().b *= 2;
  }
}

}  // namespace chorus::compile
