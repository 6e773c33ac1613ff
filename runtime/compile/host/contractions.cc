#include "chorus/runtime/compile/host/contractions.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "chorus/runtime/compile/host/contraction_analysis.h"
#include "chorus/runtime/compile/host/kernel_emitter.h"
#include "chorus/runtime/compile/host/narrow_gemm.h"
#include "chorus/runtime/compile/host/padding_repair.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/emitter.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// Smaller products are faster as generated loops, which also fuse.
constexpr int64_t kMinProducts = 2048;
constexpr size_t kMaxProducerSize = 12, kMaxArrays = 32;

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

bool SuitsGemm(const Instruction& product, const Processor& processor) {
  if ((product.opcode() != kDot && product.opcode() != kConvolution) ||
      product.shape().element_count() == 0 || product.operand(0)->shape().element_count() == 0 ||
      product.operand(1)->shape().element_count() == 0) {
    return false;
  }
  const ElementType type = product.shape().type();
  if (!(IsFloat(type) && type <= ElementType::kF64) && !MultipliesBytes(product)) return false;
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

// The product in f32 or f64, and with any padding applied beforehand. If that adds zeros to floats,
// the attribute `padding` says where they are.
Op Canonical(Op product) {
  const ElementType type = NeedsDouble(*product) ? ElementType::kF64 : ElementType::kF32;
  hlo::Computation& computation = *product->parent();
  const Op result = computation.AddClone(
      *product, {ConvertTo(product->operand(0), type), ConvertTo(product->operand(1), type)});
  result->set_shape(product->shape().WithType(type));
  if (product->opcode() == kDot) return result;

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
  result->SetOperand(0, Pad(result->operand(0), padding));
  if (adds_zeros && !MultipliesBytes(*product)) attributes.padding = padding;
  return result;
}

// Gathers the cheap instructions that compute `x`, and returns the bytes that they read.
int64_t GatherProducers(Op x, std::unordered_set<const Instruction*>& inside) {
  const bool is_free =
      IsView(*x) || x->opcode() == kConvert || (x->opcode() == kConstant && x->shape().rank() == 0);
  const bool is_cheap = x->uses().size() == 1 && (x->opcode() == kMultiply || x->opcode() == kAdd ||
                                                  x->opcode() == kSubtract);
  if (inside.size() >= kMaxProducerSize || !(is_free || is_cheap)) return x->shape().device_bytes();
  inside.insert(x);
  int64_t bytes = 0;
  for (const Op operand : x->operands()) bytes += GatherProducers(operand, inside);
  return bytes;
}

Op CloneInto(hlo::Computation& fused, Op x, const std::unordered_set<const Instruction*>& inside,
             Ops& inputs) {
  if (!inside.contains(x)) {
    inputs.push_back(x);
    return fused.AddParameter(x->shape());
  }
  Ops operands;
  for (const Op operand : x->operands())
    operands.push_back(CloneInto(fused, operand, inside, inputs));
  return fused.AddClone(*x, operands);
}

void Outline(Op product) {
  const Op user =
      product->uses().size() == 1 && !product->is_root() ? product->uses()[0].user : nullptr;
  // The blocks of a product depend on the strides that it gets from its neighbours.
  const bool is_alone = product->attributes().is_repeated;
  const Op transpose =
      !is_alone && user != nullptr && user->opcode() == kTranspose ? user : nullptr;
  AtomPool atoms;
  const ContractionLoops loops(atoms, *product, transpose);
  hlo::Computation& fused =
      *product->parent()->parent()->AddComputation("fused_" + product->name());
  Ops inputs, operands;
  for (int i = 0; i < 2; ++i) {
    std::unordered_set<const Instruction*> inside;
    const Instruction* source = is_alone ? product->operand(i) : loops.SourceOf(i).array;
    const bool compressed =
        !is_alone && i == loops.column_operand() && product->opcode() == kDot &&
        GatherProducers(product->operand(i), inside) < source->shape().device_bytes() * 3 / 4 &&
        inside.contains(source) &&
        std::ranges::any_of(inside, [](auto* x) { return x->opcode() == kConvert; });
    if (!compressed) {
      inside.clear();
      for (Op view = product->operand(i); view != source; view = view->operand(0))
        inside.insert(view);
    }
    operands.push_back(CloneInto(fused, product->operand(i), inside, inputs));
  }
  fused.set_root(fused.AddClone(*product, operands));
  if (transpose != nullptr) fused.set_root(fused.AddClone(*transpose, {fused.root()}));
  const Op fusion = product->parent()->Add(kFusion, fused.root()->shape(), inputs,
                                           {.fusion_kind = hlo::FusionKind::kCustom}, {&fused});
  fusion->set_name(product->name());
  Replace(transpose != nullptr ? transpose : product, fusion);
}

// A fusion that Outline made.
struct Outlined {
  explicit Outlined(const Instruction& fusion)
      : root(*fusion.callee()->root()),
        product(root.opcode() == kTranspose ? *root.operand(0) : root),
        loops(atoms, product, &root == &product ? nullptr : &root),
        a(loops.SourceOf(1 - loops.column_operand())),
        b(loops.SourceOf(loops.column_operand())) {}

  bool produces_b() const { return b.array->opcode() != kParameter; }
  std::optional<PaddingRepair> Repair() const {
    if (product.attributes().padding.empty()) return std::nullopt;
    const bool input_is_a = loops.column_operand() == 1;
    return PaddingRepair(loops.Describe(a.offset, b.offset), input_is_a,
                         product.operand(0)->shape(), product.attributes().padding,
                         (input_is_a ? b : a).array->shape().element_count());
  }
  // Gives `use` whichever of Gemm and NarrowGemm is faster.
  template <class Use>
  auto Plan(const Processor& processor, int threads, const Use& use) const {
    const Contraction shape = loops.Describe(a.offset, b.offset);
    if (!produces_b() && NarrowGemm::Suits(shape, processor))
      return use(NarrowGemm(shape, processor, threads));
    return use(Gemm(shape, processor, threads, produces_b()));
  }

  AtomPool atoms;
  const Instruction &root, &product;
  ContractionLoops loops;
  ContractionLoops::Source a, b;
};

void DefineProducer(Builder& builder, const std::string& name, const Instruction& fusion,
                    int lanes) {
  const Type parameters[] = {kPointer, kInt64, kInt64, kInt64, kInt64, kInt64, kPointer};
  builder.Function(name, {}, parameters, [&](const Values& arguments) {
    Emitter emitter(builder, LoadPointers(arguments[0], fusion.operand_count()));
    Addressing& addressing = emitter.addressing();
    AtomPool& atoms = addressing.atoms();
    const Outlined outlined(fusion);
    const ContractionLoops loops(atoms, outlined.product,
                                 &outlined.root == &outlined.product ? nullptr : &outlined.root);
    const Contraction shape = loops.Describe(0, 0);
    const Instruction& b = *outlined.product.operand(loops.column_operand());
    const Value zero = builder.Int(kInt64, 0), vectors = arguments[5];
    const auto none = [](auto body) {
      return [body](Value i, const Values&) { return body(i), Values(); };
    };

    builder.Loop(builder.scope(), zero, arguments[3], {}, none([&](Value k) {
                   builder.Loop(
                       builder.scope(), zero, vectors, {}, none([&](Value v) {
                         const int64_t columns = Size(shape.columns);
                         Place place = addressing.BindLanes(
                             addressing.Bind(arguments[4] + v, 0, (columns - 1) / lanes), lanes,
                             columns);
                         const Affine column = place.index[0];
                         place.index = loops.index(loops.column_operand());
                         const auto assign = [&](const std::vector<const Atom*>& variables,
                                                 const Affine& position) {
                           hlo::Dims sizes;
                           for (const Atom* variable : variables)
                             sizes.push_back(variable->max + 1);
                           const Index values = atoms.Delinearize(position, sizes);
                           for (size_t d = 0; d < sizes.size(); ++d) {
                             for (Affine& x : place.index)
                               x = atoms.Substitute(x, variables[d], values[d]);
                           }
                         };
                         assign(loops.variables().batch,
                                addressing.Bind(arguments[1], 0, Size(shape.batch) - 1));
                         assign(loops.variables().depth,
                                addressing.Bind(arguments[2] + k, 0, Size(shape.depth) - 1));
                         assign(loops.variables().columns, column);
                         Value value = builder.Splat(emitter.Evaluate(b, place), lanes);
                         if (place.mask) value = Select(place.mask, value, 0);
                         Store(Advance(arguments[6], value.type, (k * vectors + v) * lanes), value);
                       }));
                 }));
    return Value();
  });
}

template <class Product>
class ContractionStep final : public Step {
 public:
  ContractionStep(const Instruction& fusion, const plan::Plan& plan, const Outlined& outlined,
                  Product gemm, const Jit::Function* producer)
      : Step("library", fusion.name()),
        gemm_(std::move(gemm)),
        producer_(producer),
        repair_(outlined.Repair()),
        inputs_(OperandSlices(fusion, plan)),
        a_(outlined.a.array->parameter_number()),
        b_(outlined.b.array->parameter_number()),
        result_(plan.slice(fusion)),
        scratch_(plan.scratch(fusion)) {}

  absl::Status Run(const Frame& frame) const override {
    std::byte* arrays[kMaxArrays];
    for (size_t i = 0; i < inputs_.size(); ++i) arrays[i] = frame.Address(inputs_[i]);
    const Gemm::Operands operands = {
        arrays[a_],
        arrays[b_],
        frame.Address(result_),
        frame.Address(scratch_),
        producer_ != nullptr ? producer_->as<ProduceFunction>() : nullptr,
        arrays};
    gemm_.Run(operands);
    if (repair_) repair_->Run(operands);
    return absl::OkStatus();
  }
  double cycles() const override { return gemm_.threads() == 1 ? gemm_.cycles() : kUnbounded; }

 private:
  Product gemm_;
  const Jit::Function* producer_;
  std::optional<PaddingRepair> repair_;
  std::vector<plan::Slice> inputs_;
  int64_t a_, b_;
  plan::Slice result_, scratch_;
};

}  // namespace

void OutlineContractions(hlo::Module& module, const Processor& processor) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->PostOrder()) {
      if (instruction->removed() || !SuitsGemm(*instruction, processor)) continue;
      const Op product = Canonical(instruction);
      // Integers wrap, where a conversion from floating point would saturate.
      const ElementType type = instruction->shape().type();
      const ElementType whole = NeedsDouble(*instruction) ? ElementType::kS64 : ElementType::kS32;
      Replace(instruction, ConvertTo(IsFloat(type) ? product : ConvertTo(product, whole), type));
      Outline(product);
    }
  }
}

int64_t ContractionScratchBytes(const Instruction& fusion, const Processor& processor,
                                int threads) {
  return Outlined(fusion).Plan(processor, threads,
                               [](const auto& gemm) { return gemm.scratch_bytes(); });
}

StepPtr MakeContractionStep(const Instruction& fusion, const plan::Plan& plan,
                            const Processor& processor, int threads, Jit& jit) {
  const Outlined outlined(fusion);
  const Jit::Function* producer = nullptr;
  if (outlined.produces_b()) {
    const int lanes = processor.vector_bytes / HostByteWidth(fusion.shape().type());
    producer = jit.Add(
        [&fusion, lanes](Builder& builder, const std::string& name) {
          DefineProducer(builder, name, fusion, lanes);
        },
        20);
  }
  return outlined.Plan(processor, threads, [&]<class Product>(Product gemm) -> StepPtr {
    return std::make_unique<ContractionStep<Product>>(fusion, plan, outlined, std::move(gemm),
                                                      producer);
  });
}

}  // namespace chorus::compile
