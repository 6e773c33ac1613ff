#include "chorus/runtime/hlo/shape_check.h"

#include <algorithm>
#include <map>
#include <set>

#include "chorus/runtime/hlo/attribute_text.h"

namespace chorus::hlo {
namespace {

using enum Opcode;

constexpr int kAny = 1 << 30;

struct Range {
  int least, most;
};

Range OperandCounts(Opcode opcode) {
  if (IsUnary(opcode)) return {1, 1};
  if (IsBinary(opcode)) return {2, 2};
  switch (opcode) {
    case kConstant:
    case kIota:
    case kParameter:
    case kPartitionId:
    case kReplicaId:
    case kRngGetAndUpdateState:
      return {0, 0};
    case kAddDependency:
    case kConvolution:
    case kDot:
    case kGather:
    case kOutfeed:
    case kPad:
    case kRng:
    case kSetDimensionSize:
    case kTriangularSolve:
      return {2, 2};
    case kBatchNormTraining:
    case kClamp:
    case kFma:
    case kSelect:
    case kSelectAndScatter:
      return {3, 3};
    case kBatchNormGrad:
    case kBatchNormInference:
      return {5, 5};
    case kAfterAll:
    case kCall:
    case kCustomCall:
    case kFusion:
    case kTuple:
    case kUnknown:
      return {0, kAny};
    case kConcatenate:
    case kDynamicReshape:
    case kDynamicSlice:
    case kMap:
    case kSort:
      return {1, kAny};
    case kConditional:
    case kDynamicUpdateSlice:
    case kReduce:
    case kReduceWindow:
      return {2, kAny};
    case kScatter:
      return {3, kAny};
    default:
      return {1, IsCollective(opcode) ? kAny : 1};
  }
}

Range CalleeCounts(Opcode opcode) {
  switch (opcode) {
    case kAllReduce:
    case kCall:
    case kFusion:
    case kMap:
    case kReduce:
    case kReduceScatter:
    case kReduceWindow:
    case kScatter:
    case kSort:
      return {1, 1};
    case kSelectAndScatter:
    case kWhile:
      return {2, 2};
    case kConditional:
      return {1, kAny};
    case kCustomCall:
    case kUnknown:
      return {0, kAny};
    default:
      return {0, 0};
  }
}

absl::Status ExpectWithin(std::string_view what, int count, Range range) {
  CHORUS_REQUIRE(count >= range.least && count <= range.most, "it needs ",
                 range.most == kAny ? "at least " : "", range.least, " ", what, ", but has ",
                 count);
  return absl::OkStatus();
}

absl::Status Mismatch(std::string_view what, const Shape& actual, const Shape& expected) {
  return InvalidArgument(what, " is ", actual.WithoutLayout().ToString(), ", but should be ",
                         expected.WithoutLayout().ToString());
}

// Values that are passed without a copy must also agree on which dimensions are dynamic.
absl::Status ExpectExactly(std::string_view what, const Shape& actual, const Shape& expected) {
  return actual.Compatible(expected) ? absl::OkStatus() : Mismatch(what, actual, expected);
}

absl::Status ExpectCall(const Computation& callee, std::span<Instruction* const> arguments,
                        const Shape& result) {
  CHORUS_REQUIRE(callee.parameter_count() == std::ssize(arguments), "'", callee.name(), "' has ",
                 callee.parameter_count(), " parameters, but is given ", arguments.size());
  for (int i = 0; i < callee.parameter_count(); ++i) {
    const Shape& shape = callee.parameter(i)->shape();
    if (shape.Compatible(arguments[i]->shape())) continue;
    return Mismatch(Cat("parameter ", i, " of '", callee.name(), "'"), shape,
                    arguments[i]->shape());
  }
  if (callee.root()->shape().Compatible(result)) return absl::OkStatus();
  return Mismatch(Cat("the result of '", callee.name(), "'"), callee.root()->shape(), result);
}

absl::Status CheckConditional(const Instruction& it) {
  const auto branches = static_cast<int64_t>(it.callees().size());
  const bool predicated = it.operand(0)->shape().type() == ElementType::kPred && branches == 2;
  CHORUS_RETURN_IF_ERROR(
      ExpectOperand(it, 0, Shape(predicated ? ElementType::kPred : ElementType::kS32)));
  CHORUS_RETURN_IF_ERROR(ExpectCount("operands", it.operands().size(), branches + 1));
  for (int64_t i = 0; i < branches; ++i) {
    CHORUS_RETURN_IF_ERROR(ExpectCall(*it.callee(i), {&it.operands()[i + 1], 1}, it.shape()));
  }
  return absl::OkStatus();
}

// The opcodes whose operands may be tuples or tokens.
absl::Status CheckStructure(const Instruction& it) {
  switch (it.opcode()) {
    case kTuple: {
      std::vector<Shape> shapes;
      for (const Instruction* operand : it.operands()) shapes.push_back(operand->shape());
      return ExpectExactly("its shape", it.shape(), Shape::Tuple(std::move(shapes)));
    }
    case kGetTupleElement: {
      const Shape& tuple = it.operand(0)->shape();
      CHORUS_REQUIRE(it.tuple_index() >= 0 && it.tuple_index() < std::ssize(tuple.elements()),
                     tuple.ToString(), " has no element ", it.tuple_index());
      return ExpectExactly("its shape", it.shape(), tuple.elements()[it.tuple_index()]);
    }
    case kAddDependency:
    case kCopy:
    case kDomain:
    case kOptimizationBarrier:
      return ExpectExactly("its shape", it.shape(), it.operand(0)->shape());
    case kAfterAll:
      for (int i = 0; i < it.operand_count(); ++i) {
        CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, Shape::Token()));
      }
      return ExpectResult(it, Shape::Token());
    case kCall:
    case kFusion:
      return ExpectCall(*it.callee(), it.operands(), it.shape());
    case kConditional:
      return CheckConditional(it);
    case kWhile:
      CHORUS_RETURN_IF_ERROR(ExpectExactly("its shape", it.shape(), it.operand(0)->shape()));
      CHORUS_RETURN_IF_ERROR(ExpectCall(*it.while_condition(), it.operands(), Shape::Of<bool>()));
      return ExpectCall(*it.while_body(), it.operands(), it.shape());
    case kInfeed: {
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, 0, Shape::Token()));
      const std::vector<Shape>& parts = it.shape().elements();
      CHORUS_REQUIRE(parts.size() == 2 && parts[1].is_token(), "its shape is ",
                     it.shape().ToString(), ", but should be (item, token[])");
      return absl::OkStatus();
    }
    case kOutfeed:
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, 1, Shape::Token()));
      return ExpectResult(it, Shape::Token());
    default:
      return absl::OkStatus();
  }
}

}  // namespace

absl::Status CheckInstruction(const Instruction& it) {
  const Opcode opcode = it.opcode();
  CHORUS_RETURN_IF_ERROR(ExpectWithin("operands", it.operand_count(), OperandCounts(opcode)));
  CHORUS_RETURN_IF_ERROR(ExpectWithin("called computations", static_cast<int>(it.callees().size()),
                                      CalleeCounts(opcode)));
  if (const std::vector<LeafAlias>& aliasing = it.attributes().aliasing; !aliasing.empty()) {
    CHORUS_REQUIRE(opcode == kFusion || opcode == kCustomCall || opcode == kUnknown,
                   "only a fusion or a custom call can have output_to_operand_aliasing");
    CHORUS_RETURN_IF_ERROR(CheckAliases(aliasing, it.shape(), it.operands()));
  }
  if (opcode == kCopy || (opcode >= kAddDependency && !IsCollective(opcode))) {
    return CheckStructure(it);
  }
  for (int i = 0; i < it.operand_count(); ++i) {
    const Shape& shape = it.operand(i)->shape();
    CHORUS_REQUIRE(shape.is_array(), "operand ", i, " is ", shape.ToString(), ", not an array");
  }
  if (IsElementwise(opcode)) return CheckElementwise(it);
  if (IsCollective(opcode)) return CheckCollective(it);
  if (opcode < kBitcast) return CheckSource(it);
  if (opcode < kBatchNormGrad) return CheckMovement(it);
  return it.callees().empty() ? CheckLinearAlgebra(it) : CheckReduction(it);
}

absl::Status CheckAliases(const std::vector<LeafAlias>& aliases, const Shape& result,
                          const std::vector<Instruction*>& operands) {
  const std::vector<Shape> results = result.Leaves();
  std::map<int64_t, std::vector<Shape>> operand_leaves;
  std::set<std::pair<int64_t, int64_t>> seen;
  for (const auto [result_leaf, operand, leaf] : aliases) {
    CHORUS_REQUIRE(result_leaf >= 0 && result_leaf < std::ssize(results) && operand >= 0 &&
                       operand < std::ssize(operands) && leaf >= 0 &&
                       leaf < operands[operand]->shape().leaf_count(),
                   "an alias names a leaf that does not exist");
    CHORUS_REQUIRE(seen.emplace(-1, result_leaf).second, "result ", result_leaf,
                   " has two aliases");
    CHORUS_REQUIRE(seen.emplace(operand, leaf).second, "argument ", operand, " is aliased twice");
    std::vector<Shape>& leaves = operand_leaves[operand];
    if (leaves.empty()) leaves = operands[operand]->shape().Leaves();
    CHORUS_REQUIRE(leaves[leaf].device_bytes() == results[result_leaf].device_bytes(), "result ",
                   result_leaf, " is ", results[result_leaf].ToString(),
                   " and cannot alias argument ", operand, ", which is ", leaves[leaf].ToString());
  }
  return absl::OkStatus();
}

bool SameBounds(const Shape& a, const Shape& b) {
  return a.type() == b.type() && a.dims() == b.dims() &&
         std::ranges::equal(a.elements(), b.elements(), SameBounds);
}

absl::Status ExpectShape(std::string_view what, const Shape& actual, const Shape& expected) {
  return SameBounds(actual, expected) ? absl::OkStatus() : Mismatch(what, actual, expected);
}

absl::Status ExpectOperand(const Instruction& it, int index, const Shape& expected) {
  const Instruction& operand = *it.operand(index);
  if (SameBounds(operand.shape(), expected)) return absl::OkStatus();
  return Mismatch(Cat("operand ", index, " ('", operand.name(), "')"), operand.shape(), expected);
}

absl::Status ExpectSignature(const Computation& callee, const std::vector<Shape>& parameters,
                             const Shape& result) {
  CHORUS_REQUIRE(callee.parameters().size() == parameters.size(), "'", callee.name(), "' has ",
                 callee.parameter_count(), " parameters, but is given ", parameters.size());
  for (int i = 0; i < callee.parameter_count(); ++i) {
    CHORUS_RETURN_IF_ERROR(ExpectShape(Cat("parameter ", i, " of '", callee.name(), "'"),
                                       callee.parameter(i)->shape(), parameters[i]));
  }
  return ExpectShape(Cat("the result of '", callee.name(), "'"), callee.root()->shape(), result);
}

absl::Status ExpectCombiner(const Computation& callee, std::span<Instruction* const> arrays) {
  std::vector<Shape> parameters;
  for (size_t i = 0; i < 2 * arrays.size(); ++i) {
    parameters.emplace_back(arrays[i % arrays.size()]->shape().type());
  }
  return ExpectSignature(callee, parameters, OneEach(arrays, {}));
}

absl::Status ExpectDims(std::string_view what, const Dims& dims, int64_t rank) {
  for (auto at = dims.begin(); at != dims.end(); ++at) {
    CHORUS_REQUIRE(*at >= 0 && *at < rank && std::find(dims.begin(), at, *at) == at, what, " ",
                   Braced(dims), " must be distinct dimensions of an array of rank ", rank);
  }
  return absl::OkStatus();
}

absl::Status ExpectOneDim(const Instruction& it, int64_t rank) {
  CHORUS_RETURN_IF_ERROR(ExpectCount("dimensions", it.dimensions().size(), 1));
  return ExpectDims("dimensions", it.dimensions(), rank);
}

absl::Status ExpectCount(std::string_view what, size_t actual, int64_t expected) {
  CHORUS_REQUIRE(static_cast<int64_t>(actual) == expected, "the number of ", what, " is ", actual,
                 ", but should be ", expected);
  return absl::OkStatus();
}

Shape OneEach(std::span<Instruction* const> arrays, const Dims& dims) {
  std::vector<Shape> shapes;
  for (const Instruction* array : arrays) shapes.emplace_back(array->shape().type(), dims);
  return shapes.size() == 1 ? shapes[0] : Shape::Tuple(std::move(shapes));
}

Dims Concatenated(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Dims SizesWithout(const Shape& shape, const Dims& dims) {
  Dims sizes;
  for (int d = 0; d < shape.rank(); ++d) {
    if (std::ranges::count(dims, d) == 0) sizes.push_back(shape.dim(d));
  }
  return sizes;
}

int64_t Narrow(Wide size) { return size < 0 || size > INT64_MAX ? -1 : static_cast<int64_t>(size); }

}  // namespace chorus::hlo
