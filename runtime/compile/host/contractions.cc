#include "chorus/runtime/compile/host/contractions.h"

#include <algorithm>
#include <unordered_map>

#include "chorus/runtime/compile/host/choose_routine.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/host/producer.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// A padded image with a multiple of so many features gets a few more, which nothing reads.
constexpr int64_t kRoundFeatures = 128, kSkewFeatures = 16;

// The transpose that the product's routine can apply as it stores, or null.
Op TransposeOf(Op product, std::string_view routine) {
  // The blocks of a product depend on the strides that it gets from its neighbours.
  if (routine == kWinograd || product->attributes().is_repeated || product->is_root() ||
      product->uses().size() != 1 || product->shape().type() != SumType(*product)) {
    return nullptr;
  }
  return product->uses()[0].user->opcode() == kTranspose ? product->uses()[0].user : nullptr;
}

// Whether the operands may stay in bf16.
bool TakesPairs(Op product, std::string_view routine, const Processor& processor) {
  const auto is_bf16 = [](Op x) { return x->shape().type() == ElementType::kBF16; };
  if (!processor.multiplies_pairs || product->opcode() != kDot ||
      SumType(*product) != ElementType::kF32 || product->attributes().is_repeated ||
      !std::ranges::all_of(product->operands(), is_bf16)) {
    return false;
  }
  if (routine == kSkinny) return true;
  AtomPool atoms;
  const ContractionLoops loops(atoms, *product, TransposeOf(product, routine));
  const int a = 1 - loops.column_operand();
  return IsStoredInPairs(loops, loops.SourceOf(a)) || IsStoredInPairs(loops, loops.Stored(a));
}

// The product with sums in f32 or f64, and for Gemm with any padding applied beforehand. If that
// adds zeros to floats, the attribute `padding` says where they are.
Op Canonical(Op product, std::string_view routine, const Processor& processor) {
  const ElementType type =
      TakesPairs(product, routine, processor) ? ElementType::kBF16 : SumType(*product);
  hlo::Computation& computation = *product->parent();
  const Op result = computation.AddClone(
      *product, {ConvertTo(product->operand(0), type), ConvertTo(product->operand(1), type)});
  result->set_shape(product->shape().WithType(SumType(*product)));
  if (product->opcode() == kDot || routine == kWinograd) return result;

  hlo::Attributes& attributes = result->mutable_attributes();
  std::vector<hlo::PaddingDim> padding(result->shape().rank());
  bool adds_zeros = false;
  for (size_t d = 0; d < attributes.window.size(); ++d) {
    hlo::WindowDim& window = attributes.window[d];
    const int64_t dim = attributes.convolution.input_spatial[d];
    padding[dim] = {std::exchange(window.padding_low, 0), std::exchange(window.padding_high, 0),
                    std::exchange(window.base_dilation, 1) - 1};
    adds_zeros |= std::max({padding[dim].low, padding[dim].high, padding[dim].interior}) > 0;
  }
  const Op input = result->operand(0);
  const int64_t last = input->shape().rank() - 1, features = input->shape().dim(last);
  // The pixels under a window would compete for a few sets of the cache if their size were round.
  std::vector<hlo::PaddingDim> skewed = padding;
  if (adds_zeros && attributes.convolution.input_feature == last && features % kRoundFeatures == 0)
    skewed[last].high = kSkewFeatures;
  const Op padded = Pad(input, skewed);
  result->SetOperand(0, skewed == padding ? padded : Slice(padded, last, 0, features));
  if (adds_zeros && !MultipliesBytes(*product)) attributes.padding = padding;
  return result;
}

// The instructions that come into the fusion with an operand.
Ops Absorbed(Op product, std::string_view routine, const ContractionLoops& loops, int operand) {
  if (routine == kWinograd || product->attributes().is_repeated) return {};
  const Op x = product->operand(operand);
  const Instruction* source = loops.SourceOf(operand).array;
  if (operand == loops.column_operand() && product->opcode() == kDot) {
    const Producer producer(x);
    const bool is_compressed =
        producer.Contains(source) && producer.Converts() &&
        producer.bytes() < 0.75 * static_cast<double>(x->shape().device_bytes());
    if (routine == kSkinny || is_compressed) return producer.members();
  }
  const bool needs_pairs = routine == kGemm && operand != loops.column_operand() &&
                           x->shape().type() == ElementType::kBF16;
  if (needs_pairs && !IsStoredInPairs(loops, loops.SourceOf(operand))) return {};
  Ops views;
  for (Op view = x; view != source; view = view->operand(0)) views.push_back(view);
  return views;
}

Op CloneInto(hlo::Computation& fused, Op x, const Ops& inside, std::unordered_map<Op, Op>& clones,
             Ops& inputs) {
  if (const auto found = clones.find(x); found != clones.end()) return found->second;
  if (std::ranges::count(inside, x) == 0) {
    inputs.push_back(x);
    return clones[x] = fused.AddParameter(x->shape());
  }
  Ops operands;
  for (const Op operand : x->operands()) {
    // A step reads the starts of a dynamic slice from memory.
    const bool is_start = x->opcode() == kDynamicSlice && !operands.empty();
    std::unordered_map<Op, Op> none;
    operands.push_back(is_start ? CloneInto(fused, operand, {}, none, inputs)
                                : CloneInto(fused, operand, inside, clones, inputs));
  }
  return clones[x] = fused.AddClone(*x, operands);
}

void Outline(Op product, std::string_view routine) {
  const Op transpose = TransposeOf(product, routine);
  AtomPool atoms;
  const ContractionLoops loops(
      atoms, *product, transpose,
      routine == kSkinny ? std::optional(LargerOperand(*product)) : std::nullopt);
  hlo::Computation& fused =
      *product->parent()->parent()->AddComputation("fused_" + product->name());
  Ops inputs, operands;
  for (int i = 0; i < 2; ++i) {
    std::unordered_map<Op, Op> clones;
    operands.push_back(CloneInto(fused, product->operand(i), Absorbed(product, routine, loops, i),
                                 clones, inputs));
  }
  fused.set_root(fused.AddClone(*product, operands));
  if (transpose != nullptr) fused.set_root(fused.AddClone(*transpose, {fused.root()}));
  hlo::Attributes attributes = {.fusion_kind = hlo::FusionKind::kCustom};
  attributes.target = routine;
  const Op fusion = product->parent()->Add(kFusion, fused.root()->shape(), inputs,
                                           std::move(attributes), {&fused});
  fusion->set_name(product->name());
  Replace(transpose != nullptr ? transpose : product, fusion);
  // Its uses would make its operands seem shared.
  if (transpose != nullptr) fusion->parent()->Remove(product);
}

}  // namespace

void OutlineContractions(hlo::Module& module, const Processor& processor) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->PostOrder()) {
      if (instruction->removed()) continue;
      const std::string_view routine = ChooseRoutine(instruction, processor);
      if (routine.empty()) continue;
      const Op product = Canonical(instruction, routine, processor);
      // Integers wrap, where a conversion from floating point would saturate.
      const ElementType type = instruction->shape().type();
      const ElementType whole =
          SumType(*instruction) == ElementType::kF64 ? ElementType::kS64 : ElementType::kS32;
      Replace(instruction, ConvertTo(IsFloat(type) ? product : ConvertTo(product, whole), type));
      Outline(product, routine);
    }
  }
}

}  // namespace chorus::compile
