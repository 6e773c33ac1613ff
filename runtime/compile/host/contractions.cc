#include "chorus/runtime/compile/host/contractions.h"

#include <algorithm>
#include <unordered_map>

#include "chorus/runtime/compile/host/narrow_gemm.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/host/skinny_gemm.h"
#include "chorus/runtime/compile/host/winograd.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/fusion.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// Smaller products are faster as generated loops, which also fuse.
constexpr int64_t kMinProducts = 2048;
// Fewer weights do not repay a kernel of their own, or with several rows, one beside Gemm's tiles.
constexpr int64_t kMinSkinnyWeights = 16 << 10, kMinUncachedWeights = 128 << 10;
constexpr int64_t kRoundFeatures = 128, kSkewFeatures = 16;
constexpr size_t kMaxProducerSize = 16;

// Sums of these are exact in floating point, where they are faster.
bool MultipliesBytes(const Instruction& product) {
  return IsInteger(product.shape().type()) && std::ranges::all_of(product.operands(), [](Op x) {
           return IsInteger(x->shape().type()) && BitWidth(x->shape().type()) <= 8;
         });
}

bool NeedsDouble(const Instruction& product) {
  if (!MultipliesBytes(product)) {
    return product.shape().type() == ElementType::kF64 ||
           std::ranges::any_of(product.operands(),
                               [](Op x) { return x->shape().type() == ElementType::kF64; });
  }
  int bits = 0;
  for (const Op x : product.operands())
    bits += BitWidth(x->shape().type()) - (IsSigned(x->shape().type()) ? 1 : 0);
  return Product(FoldSizes(product)) > (int64_t{1} << (24 - bits));
}

bool IsFloatProduct(const Instruction& product) {
  if ((product.opcode() != kDot && product.opcode() != kConvolution) ||
      product.shape().element_count() == 0 || product.operand(0)->shape().element_count() == 0 ||
      product.operand(1)->shape().element_count() == 0) {
    return false;
  }
  const ElementType type = product.shape().type();
  return (IsFloat(type) && type <= ElementType::kF64) || MultipliesBytes(product);
}

// The cheap instructions that compute an operand, which its product's generated code can repeat.
class Producer {
 public:
  explicit Producer(Op operand) : bytes(Gather(operand)) {}

  bool Contains(const Instruction* x) const { return std::ranges::count(members, x) > 0; }
  bool Converts() const { return std::ranges::count(members, kConvert, &Instruction::opcode) > 0; }

  Ops members;
  /// What they read.
  double bytes;

 private:
  double Gather(Op x) {
    const auto own = static_cast<double>(x->shape().device_bytes());
    const hlo::Opcode opcode = x->opcode();
    const bool is_read = IsStridedRead(*x);
    const bool is_cheap = opcode == kConvert || opcode == kMultiply || opcode == kAdd ||
                          opcode == kSubtract || opcode == kAnd || opcode == kShiftLeft ||
                          opcode == kShiftRightLogical || opcode == kShiftRightArithmetic;
    if (members.size() >= kMaxProducerSize || !(is_read || is_cheap)) return own;
    const size_t before = members.size();
    members.push_back(x);
    if (is_read) {
      const double part = own / static_cast<double>(x->operand(0)->shape().device_bytes());
      return Gather(x->operand(0)) * std::min(part, 1.0);
    }
    double read = 0;
    for (const Op operand : x->operands()) read += Gather(operand);
    // What others use as well is stored anyway, unless it is as much smaller to read for them.
    if (x->uses().size() <= 1 || read < own * 3 / 4) return read;
    members.resize(before);
    return own;
  }
};

bool SuitsSkinny(Op product) {
  if (product->opcode() != kDot || product->attributes().is_repeated) return false;
  const int b = LargerOperand(*product);
  const int64_t weights = product->operand(b)->shape().element_count();
  if (weights < kMinSkinnyWeights) return false;
  AtomPool atoms;
  const ContractionLoops loops(atoms, *product, nullptr, b);
  const Contraction shape = loops.Describe(loops.SourceOf(1 - b).offset, loops.StorageOf(b).offset);
  const int64_t rows = Size(shape.rows), depth = Size(shape.depth);
  if (rows > SkinnyGemm::kMaxRows || depth < SkinnyGemm::kMinDepth ||
      depth > SkinnyGemm::kMaxDepth || Size(shape.columns) < SkinnyGemm::kMinColumns ||
      !(shape.b_along_depth || shape.columns.back().b == 1)) {
    return false;
  }
  const Producer producer(product->operand(b));
  if (rows > 1) {
    const bool is_narrow = producer.bytes < 3 * static_cast<double>(weights);
    return is_narrow ||
           (shape.b_along_depth ? shape.depth.back().a == 1 : weights >= kMinUncachedWeights);
  }
  // A generated loop would compute a matrix where it is used, and never store it.
  const auto is_stored = [&](Op x) {
    return producer.Contains(x) || x->shape().element_count() < weights / 4 || !IsFusible(*x) ||
           IsUpdate(*x) || x->uses().size() > 1;
  };
  return is_stored(product->operand(b)) && std::ranges::all_of(producer.members, [&](Op x) {
           return std::ranges::all_of(x->operands(), is_stored);
         });
}

bool SuitsGemm(const Instruction& product, const Processor& processor) {
  AtomPool atoms;
  const ContractionLoops loops(atoms, product, nullptr);
  Contraction shape = loops.Describe(loops.SourceOf(1 - loops.column_operand()).offset, 0);
  shape.element_bytes = NeedsDouble(product) ? 8 : 4;
  const int64_t rows = Size(shape.rows), columns = Size(shape.columns), depth = Size(shape.depth);
  // A few features of a convolution would leave most lanes idle, where a generated loop fills them.
  if (product.opcode() == kConvolution && columns <= 4 && !NarrowGemm::Suits(shape, processor))
    return false;
  return rows > 1 && columns > 1 && depth > 2 && rows * columns > kMinProducts / depth;
}

// Empty if the product is left to a generated loop.
std::string_view ChooseRoutine(Op product, const Processor& processor) {
  if (!IsFloatProduct(*product)) return {};
  if (SuitsSkinny(product)) return kSkinny;
  if (!NeedsDouble(*product) && !MultipliesBytes(*product) && Winograd::Suits(*product, processor))
    return kWinograd;
  return SuitsGemm(*product, processor) ? kGemm : std::string_view();
}

ElementType SumType(const Instruction& product) {
  return NeedsDouble(product) ? ElementType::kF64 : ElementType::kF32;
}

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
  if (!processor.multiplies_pairs || product->opcode() != kDot || NeedsDouble(*product) ||
      product->attributes().is_repeated || !std::ranges::all_of(product->operands(), is_bf16)) {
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
    Producer producer(x);
    const bool is_compressed =
        producer.Contains(source) && producer.Converts() &&
        producer.bytes < 0.75 * static_cast<double>(x->shape().device_bytes());
    if (routine == kSkinny || is_compressed) return std::move(producer.members);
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
      const ElementType whole = NeedsDouble(*instruction) ? ElementType::kS64 : ElementType::kS32;
      Replace(instruction, ConvertTo(IsFloat(type) ? product : ConvertTo(product, whole), type));
      Outline(product, routine);
    }
  }
}

}  // namespace chorus::compile
