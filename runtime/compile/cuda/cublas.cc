#include "chorus/runtime/compile/cuda/cublas.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/restate_dot.h"
#include "chorus/runtime/compile/ir/addressing.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/passes/fusion.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

constexpr std::string_view kProduct = "cuBLAS product", kTable = "cuBLAS addresses";
// Below this many multiplications, a kernel that also computes the operands is the quicker.
constexpr double kSmallestProduct = 4096, kSmallestVectorProduct = 65536;
// Each matrix of a batch takes a block of threads, which so few multiplications would leave idle.
constexpr double kSmallestInBatch = 1024;
// A product of a vector with fewer results than this is a few long sums.
constexpr int64_t kFewestVectorResults = 16;
// Each takes three of the parameters of the table's kernel.
constexpr size_t kProductsPerTable = 128;
// The most is what NVIDIA advises. It lets cuBLAS split the sums of a small result.
constexpr int64_t kLeastWorkspace = 128 << 10, kMostWorkspace = 32 << 20;

int64_t FreeSize(const Instruction& dot, int operand) {
  const DotOperand roles(dot, operand);
  return roles.Size(roles.free);
}

/// Which operand is the matrix, if the other is a vector.
std::optional<int> MatrixOfVectorProduct(const Instruction& dot) {
  if (FreeSize(dot, 0) == 1) return 1;
  return FreeSize(dot, 1) == 1 ? std::optional(0) : std::nullopt;
}

bool IsLarge(const Instruction& dot) {
  const int64_t depth = Product(FoldSizes(dot));
  const double work = static_cast<double>(dot.shape().element_count()) * static_cast<double>(depth);
  const std::optional<int> matrix = MatrixOfVectorProduct(dot);
  const auto each =
      static_cast<double>(FreeSize(dot, 0) * FreeSize(dot, 1)) * static_cast<double>(depth);
  if (depth < 2 || each < kSmallestInBatch) return false;
  return matrix ? work >= kSmallestVectorProduct && FreeSize(dot, *matrix) >= kFewestVectorResults
                : work >= kSmallestProduct;
}

// Whether a kernel would have to store the array that a form reads, for this one user.
bool IsMadeForOneUse(Op source) {
  if (source == nullptr) return true;
  const Instruction& array = SkipReshapes(*source);
  return array.uses().size() == 1 && IsFusible(array) && !IsFold(array) && !IsUpdate(array);
}

}  // namespace

// A product with a vector takes as long as reading its matrix. If that has to be converted or
// rearranged first, as quantized weights do, one generated kernel for both reads the least.
void Cublas::Lower(Instruction& instruction) {
  if (instruction.opcode() != kDot || !IsLarge(instruction)) return;
  const std::optional<GemmTypes> types = GemmTypesOf(instruction, architecture_);
  const std::optional<int> matrix = MatrixOfVectorProduct(instruction);
  if (!types ||
      (matrix && BeforeWidening(instruction, *matrix)->shape().type() != types->operands) ||
      !handles_.Start()) {
    return;
  }
  const std::optional<LoopCounter> counter = PlaceOf(*instruction.parent()).counter;
  Op dot = WithTypes(&instruction, *types);
  std::optional<GemmForm> form = FindGemmForm(dot, counter);
  const bool is_repeated = dot->attributes().is_repeated;
  if (matrix && (!form || (!is_repeated && IsMadeForOneUse(form->sources[*matrix])))) return;
  for (const Op part : form ? InParts(dot) : Ops{Padded(dot)}) {
    if (part != dot) form = FindGemmForm(part, counter);
    if (form) Call(part, *form);
  }
}

Cublas::Place& Cublas::PlaceOf(const hlo::Computation& computation) {
  if (places_.empty()) {
    for (const hlo::Computation* caller : GlobalComputations(*computation.parent())) {
      for (const Instruction* loop : caller->instructions()) {
        if (loop->opcode() == kWhile && RecordedTripCount(*loop))
          places_[loop->while_body()].counter = CounterOf(*loop);
      }
    }
  }
  return places_[&computation];
}

void Cublas::Call(Op dot, const GemmForm& form) {
  hlo::Computation& computation = *dot->parent();
  Place& place = PlaceOf(computation);
  GemmCall call = {form.gemm,
                   {dot->operand(0)->shape().type(), dot->shape().type()},
                   AllowsTf32(*dot, allow_tf32_),
                   place.counter.value_or(LoopCounter())};
  Ops operands;
  for (const int i : {form.first, 1 - form.first})
    operands.push_back(form.sources[i] != nullptr ? form.sources[i] : AsMatrices(*dot, i));
  if (call.has_table()) {
    if (place.table == nullptr || place.table->uses().size() == kProductsPerTable) {
      Ops counter;
      if (place.counter) counter = {Element(computation.parameter(0), place.counter->element)};
      place.table = computation.Add(kCustomCall, Shape(ElementType::kU64, {0}), counter,
                                    {.target = std::string(kTable)});
      place.table->set_name("addresses");
    }
    call.first_address = place.table->shape().dim(0);
    place.table->set_shape(Shape(ElementType::kU64, {call.first_address + 3 * call.count()}));
    operands.push_back(place.table);
  }
  const Op product = computation.Add(kCustomCall, form.result->shape(), operands,
                                     {.k = std::ssize(calls_), .target = std::string(kProduct)});
  product->set_name(dot->name());
  product->CopyOriginFrom(*dot);
  calls_.push_back(std::move(call));
  Replace(form.result, product);
}

bool Cublas::Claims(const Instruction& call) const {
  return call.opcode() == kCustomCall && call.attributes().target == kProduct &&
         call.attributes().k < std::ssize(calls_);
}

int64_t Cublas::ScratchBytes(const Instruction& call) const {
  const GemmCall& product = calls_[call.attributes().k];
  const StridedGemm& gemm = product.gemm;
  const double elements =
      static_cast<double>(product.count()) *
      static_cast<double>((gemm.rows + gemm.columns) * gemm.depth + gemm.rows * gemm.columns);
  return kWorkspaceAlignment +
         static_cast<int64_t>(std::clamp<double>(16 * elements, kLeastWorkspace, kMostWorkspace));
}

StepPtr Cublas::MakeStep(const Instruction& call, const plan::Plan& plan) const {
  return handles_.MakeStep(call, plan, calls_[call.attributes().k]);
}

bool Cublas::IsAddressTable(const Instruction& instruction) {
  return instruction.opcode() == kCustomCall && instruction.attributes().target == kTable;
}

// The kernel is given the products' arrays only for their addresses.
void Cublas::WriteAddressTable(KernelWriter& writer, const plan::Plan& plan) const {
  const Instruction& table = writer.instruction();
  Slices arrays = writer.operands();
  std::vector<KernelWriter::Range> ranges;
  for (const Instruction* user : table.users()) {
    const GemmCall& call = calls_[user->attributes().k];
    const auto body = [&, first = arrays.size()](const KernelWriter::Parameters& p, Value item) {
      Addressing addressing(p.builder);
      const Index index = addressing.atoms().Delinearize(addressing.Bind(item, 0, call.count() - 1),
                                                         call.gemm.batch);
      for (int i = 0; i < 3; ++i) {
        const StridedGemm::Matrices& matrices = call.gemm.matrices[i];
        Affine position = matrices.offset.base;
        for (size_t d = 0; d < index.size(); ++d)
          position = position + index[d] * matrices.batch_strides[d];
        Value offset = addressing.ValueOf(position);
        if (matrices.offset.slope != 0) {
          const Shape& scalar = table.operand(0)->shape();
          const Value counter = addressing.LoadElement(p.reads[0], scalar, {});
          offset = offset + Cast(counter, kInt64, IsSigned(scalar.type())) * matrices.offset.slope;
        }
        Store(Advance(p.writes[0], kPointer, item + (call.first_address + i * call.count())),
              Advance(p.reads[first + i], kInt8, offset * call.ElementBytes(i)));
      }
    };
    ranges.push_back({call.count(), body});
    arrays.insert(arrays.end(), {plan.slice(*user->operand(0)), plan.slice(*user->operand(1)),
                                 plan.slice(*user)});
  }
  writer.AddRanges({arrays, writer.results()}, ranges);
}

}  // namespace chorus::compile
