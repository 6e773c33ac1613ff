#include <algorithm>

#include "chorus/runtime/compile/passes/expansions.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using enum hlo::Opcode;

ElementType Widened(ElementType type) {
  return !IsSubByte(type) ? type : IsSigned(type) ? ElementType::kS8 : ElementType::kU8;
}

bool HasSubByteLeaf(const Shape& shape) {
  return IsSubByte(shape.type()) || std::ranges::any_of(shape.elements(), HasSubByteLeaf);
}

// A computation on whole bytes that applies `original` to their values.
Computation* WidenComputation(const Computation& original) {
  Computation& wide = *original.parent()->AddComputation(original.name());
  Ops arguments;
  for (const Op parameter : original.parameters()) {
    const ElementType type = parameter->shape().type();
    arguments.push_back(ConvertTo(wide.AddParameter(Shape(Widened(type))), type));
  }
  wide.set_root(MapLeaves(wide.Inline(original, arguments), [](Op leaf, int64_t) {
    return ConvertTo(leaf, Widened(leaf->shape().type()));
  }));
  return &wide;
}

// The same instruction on whole bytes, between conversions.
Op Widen(Op instruction) {
  const Op wide = CloneWithTypes(instruction, Widened);
  if (!wide->callees().empty()) {
    Computation& callee = *wide->callee();
    if (hlo::IsCollective(wide->opcode()) &&
        SimpleReducer(callee)) {  // Sums and products wrap in the conversion back.
      const ElementType type = wide->shape().Leaves()[0].type();
      wide->set_callees({Reducer(*callee.parent(), *SimpleReducer(callee), type)});
    } else {
      wide->set_callees({WidenComputation(callee)});
    }
  }
  return ConvertLeaves(wide, instruction->shape());
}

// Literals have a byte per element, which is not how a device holds these.
Op WidenConstant(Computation& computation, const Literal& value) {
  const Shape& shape = value.shape();
  if (shape.is_tuple()) {
    Ops elements;
    for (const Literal& element : value.elements()) {
      elements.push_back(WidenConstant(computation, element));
    }
    return computation.AddTuple(elements);
  }
  const Literal wide(shape.WithType(Widened(shape.type())), value.buffer());
  return ConvertTo(computation.AddConstant(wide), shape.type());
}

Op ExpandBatchNorm(Op norm) {
  const auto spread = [&](Op x) { return Broadcast(x, norm->shape().dims(), norm->dimensions()); };
  const Op variance = norm->operand(4);
  const Op scale =
      Binary(kMultiply, norm->operand(1),
             Unary(kRsqrt, Binary(kAdd, variance, Like(variance, norm->attributes().epsilon))));
  const Op centred = Binary(kSubtract, norm->operand(0), spread(norm->operand(3)));
  return Binary(kAdd, Binary(kMultiply, centred, spread(scale)), spread(norm->operand(2)));
}

Op Expanded(Op instruction, bool has_factorizations) {
  const hlo::Opcode opcode = instruction->opcode();
  if (opcode == kRngBitGenerator) return ExpandRandomBits(instruction);
  if (opcode == kBatchNormInference) return ExpandBatchNorm(instruction);
  if (IsLinearAlgebra(*instruction)) return ExpandLinearAlgebra(instruction, has_factorizations);
  if (opcode == kConstant && instruction->literal() != nullptr &&
      (instruction->shape().is_tuple() || IsSubByte(instruction->shape().type()))) {
    return WidenConstant(*instruction->parent(), *instruction->literal());
  }
  const bool needs_bytes = opcode == kScatter || opcode == kSort || opcode == kTopK ||
                           opcode == kReduce || opcode == kReduceWindow ||
                           hlo::IsCollective(opcode);
  return needs_bytes && HasSubByteLeaf(instruction->shape()) ? Widen(instruction) : instruction;
}

}  // namespace

void Expand(hlo::Module& module, bool has_factorizations) {
  for (Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->PostOrder())
      Replace(instruction, Expanded(instruction, has_factorizations));
  }
}

}  // namespace chorus::compile
