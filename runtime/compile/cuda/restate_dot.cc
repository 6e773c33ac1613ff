#include "chorus/runtime/compile/cuda/restate_dot.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <string>
#include <utility>

#include "chorus/runtime/compile/ceil_divide.h"
#include "chorus/runtime/compile/cuda/gemm_form.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using hlo::Opcode;
using enum ElementType;

// The longest sums that are taken whole. A 16-bit result hides the error of a longer one.
constexpr int64_t kLongestWholeSum = 8192, kLongestRoundedSum = 65536;
// A part has at least this many terms, and this many for each row or column, so that the parts'
// results are small beside the operands.
constexpr int64_t kLeastPartDepth = 512, kPartDepthPerRow = 16;

// Whether every value of `narrow` is one of `wide`.
bool Holds(ElementType wide, ElementType narrow) {
  if (wide == narrow || narrow == kPred) return true;
  if (wide == kPred) return false;
  if (IsFloat(narrow)) return IsFloat(wide) && BitWidth(wide) > BitWidth(narrow);
  if (IsFloat(wide)) return 2 * BitWidth(narrow) <= BitWidth(wide);
  return BitWidth(wide) > BitWidth(narrow) && (IsSigned(wide) || IsUnsigned(narrow));
}

std::string AlgorithmOf(const Instruction& product) {
  return std::string(hlo::Find(product.attributes().other, "algorithm"));
}

// The types that XLA rounds the operands to. It splits them in several parts for the algorithms
// that end in x3, x6 or x9, which are no more accurate than f32.
std::optional<ElementType> RequestedType(const Instruction& dot) {
  const std::string algorithm = AlgorithmOf(dot);
  if (algorithm == "dot_bf16_bf16_f32" || algorithm == "dot_bf16_bf16_bf16") return kBF16;
  if (absl::StartsWith(algorithm, "dot_f16_f16_")) return kF16;
  return std::nullopt;
}

Op NewDot(Op old, const Shape& shape, const Ops& operands, const hlo::DotDims& dims) {
  const Op dot = old->parent()->AddClone(*old, operands);
  dot->set_shape(shape);
  dot->mutable_attributes().dot = dims;
  return dot;
}

int64_t PartsOf(const Instruction& dot) {
  const DotOperand lhs(dot, 0), rhs(dot, 1);
  const int64_t depth = lhs.Size(lhs.contracting);
  const ElementType type = dot.shape().type();
  if (!IsFloat(type) || depth <= (BitWidth(type) == 16 ? kLongestRoundedSum : kLongestWholeSum))
    return 1;
  const int64_t rows = std::min(lhs.Size(lhs.free), rhs.Size(rhs.free));
  const int64_t most = depth / std::max(kLeastPartDepth, kPartDepthPerRow * rows);
  for (int64_t parts = most; 2 * parts > most; --parts) {
    if (depth % parts == 0) return parts;
  }
  return most;
}

// The conversion that is all that becomes of `x`, apart from moving its elements; or null.
Op OnlyConversionOf(Op x) {
  if (x->uses().size() != 1 || x->is_root()) return nullptr;
  const Op user = x->uses()[0].user;
  if (user->opcode() == Opcode::kConvert) return user;
  const bool moves = user->opcode() == Opcode::kTranspose || user->opcode() == Opcode::kReshape;
  return moves ? OnlyConversionOf(user) : nullptr;
}

// cuBLAS rounds its f32 sums to the operands' type just as a conversion would.
void AbsorbRounding(Op dot) {
  const ElementType type = dot->operand(0)->shape().type();
  const Op conversion = OnlyConversionOf(dot);
  if (!IsFloat(type) || conversion == nullptr || conversion->shape().type() != type) return;
  for (Op x = dot; x != conversion; x = x->uses()[0].user) x->set_shape(x->shape().WithType(type));
  Replace(conversion, conversion->operand(0));
}

}  // namespace

Op BeforeWidening(const Instruction& dot, int operand) {
  Op x = dot.operand(operand);
  // Tensor cores add a little less accurately than f32 instructions do.
  if (dot.attributes().precision == hlo::Precision::kHighest && x->shape().type() == kF32) return x;
  while (x->opcode() == Opcode::kConvert && Holds(x->shape().type(), x->operand(0)->shape().type()))
    x = x->operand(0);
  return x;
}

std::optional<GemmTypes> GemmTypesOf(const Instruction& dot, int architecture) {
  const ElementType result = dot.shape().type();
  const auto holds_both = [&](ElementType type) {
    return Holds(type, BeforeWidening(dot, 0)->shape().type()) &&
           Holds(type, BeforeWidening(dot, 1)->shape().type());
  };
  if (!IsFloat(result)) {
    if (!IsInteger(result) || BitWidth(result) > 32 || !holds_both(kS8)) return std::nullopt;
    return GemmTypes{kS8, kS32};
  }
  for (const Instruction* array :
       {&dot, &std::as_const(*dot.operand(0)), &std::as_const(*dot.operand(1))}) {
    if (array->shape().type() == kF64) return GemmTypes{kF64, kF64};
  }
  const std::optional<ElementType> requested = RequestedType(dot);
  for (const ElementType type : {kBF16, kF16}) {
    if ((requested ? requested == type : holds_both(type)) && (type == kF16 || architecture >= 80))
      return GemmTypes{type, result == type ? type : kF32};
  }
  return GemmTypes{kF32, kF32};
}

bool AllowsTf32(const Instruction& product, bool by_default) {
  const std::string algorithm = AlgorithmOf(product);
  if (!algorithm.empty() && algorithm != "unset") return algorithm == "dot_tf32_tf32_f32";
  const hlo::Precision precision = product.attributes().precision;
  return precision == hlo::Precision::kHigh ||
         (by_default && precision == hlo::Precision::kDefault);
}

Op WithTypes(Op dot, const GemmTypes& types) {
  for (const int i : {0, 1}) {
    if (dot->operand(i)->shape().type() != types.operands)
      dot->SetOperand(i, ConvertTo(BeforeWidening(*dot, i), types.operands));
  }
  if (dot->shape().type() != types.result) {
    const Op wider =
        NewDot(dot, dot->shape().WithType(types.result), dot->operands(), dot->attributes().dot);
    Replace(dot, ConvertTo(wider, dot->shape().type()));
    return wider;
  }
  AbsorbRounding(dot);
  return dot;
}

Op InParts(Op dot) {
  const int64_t parts = PartsOf(*dot);
  if (parts <= 1) return dot;
  Ops operands;
  for (const int i : {0, 1}) {
    const Op matrices = AsMatrices(*dot, i);
    const Dims& dims = matrices->shape().dims();
    const int64_t part_depth = CeilDivide(dims[2], parts);
    operands.push_back(Reshape(Pad(matrices, {{}, {}, {.high = parts * part_depth - dims[2]}}),
                               {dims[0], dims[1], parts, part_depth}));
  }
  const Dims& lhs = operands[0]->shape().dims();
  const Shape shape(dot->shape().type() == kF64 ? kF64 : kF32,
                    {lhs[0], parts, lhs[1], operands[1]->shape().dim(1)});
  const Op partial = NewDot(dot, shape, operands, {{0, 2}, {3}, {0, 2}, {3}});
  const Op total = Reduce(Opcode::kAdd, partial, Scalar(*dot->parent(), shape.type(), 0), {1});
  Replace(dot, Reshape(ConvertTo(total, dot->shape().type()), dot->shape().dims()));
  return InParts(partial);
}

Op Padded(Op dot) {
  Ops operands;
  Dims sizes;
  for (const int i : {0, 1}) {
    const Op matrices = AsMatrices(*dot, i);
    const Dims& dims = matrices->shape().dims();
    sizes.push_back(dims[1]);
    operands.push_back(Pad(matrices, {{}, {.high = -dims[1] & 3}, {.high = -dims[2] & 3}}));
  }
  const Dims& lhs = operands[0]->shape().dims();
  const Op padded =
      NewDot(dot, Shape(dot->shape().type(), {lhs[0], lhs[1], operands[1]->shape().dim(1)}),
             operands, {{0}, {2}, {0}, {2}});
  Replace(dot, Reshape(Slice(Slice(padded, 1, 0, sizes[0]), 2, 0, sizes[1]), dot->shape().dims()));
  return padded;
}

}  // namespace chorus::compile
