#include "chorus/runtime/compile/passes/patterns.h"

#include <algorithm>
#include <cmath>

#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using hlo::Computation;
using hlo::Instruction;
using enum hlo::Opcode;

// No attribute in a module's text can have this name.
constexpr std::string_view kTripCount = "trip count";

std::optional<int64_t> ConstantInteger(const Instruction& instruction) {
  const Literal* value = SplatConstant(instruction);
  if (value == nullptr || !IsInteger(value->shape().type())) return std::nullopt;
  const double number = value->AsDouble();
  if (std::abs(number) > 0x1p52) return std::nullopt;
  return static_cast<int64_t>(number);
}

bool IsStateElement(const Instruction& instruction) {
  return instruction.opcode() == kGetTupleElement && instruction.operand(0)->opcode() == kParameter;
}

}  // namespace

std::vector<Computation*> GlobalComputations(const hlo::Module& module) {
  std::vector<Computation*> order = module.PostOrder();
  std::vector<bool> global(module.computation_id_limit());
  global[module.entry()->id()] = true;
  for (auto it = order.rbegin(); it != order.rend(); ++it) {
    if (!global[(*it)->id()]) continue;
    for (const Instruction* instruction : (*it)->instructions()) {
      if (!hlo::IsControlFlow(instruction->opcode())) continue;
      for (const Computation* callee : instruction->callees()) global[callee->id()] = true;
    }
  }
  std::erase_if(order, [&](const Computation* c) { return !global[c->id()]; });
  return order;
}

const Literal* SplatConstant(const Instruction& instruction) {
  const Instruction* source = &instruction;
  while (source->opcode() == kBroadcast || source->opcode() == kReshape)
    source = source->operand(0);
  const bool is_scalar = source->opcode() == kConstant && source->shape().element_count() == 1;
  return is_scalar ? source->literal() : nullptr;
}

bool IsSplatOf(const Instruction& instruction, double value) {
  const Literal* constant = SplatConstant(instruction);
  return constant != nullptr && constant->AsDouble() == value;
}

std::optional<std::vector<int64_t>> ConstantIntegers(const Instruction& instruction) {
  const Instruction& source = SkipReshapes(instruction);
  const int64_t count = source.shape().element_count();
  if (count > Shape::kMaxRank || !IsInteger(source.shape().type())) return std::nullopt;
  if (const auto splat = ConstantInteger(source)) return std::vector<int64_t>(count, *splat);
  std::vector<int64_t> values;
  if (source.opcode() == kConstant && source.literal() != nullptr) {
    for (int64_t i = 0; i < count; ++i) {
      values.push_back(
          static_cast<int64_t>(std::clamp(source.literal()->AsDouble(i), -0x1p62, 0x1p62)));
    }
    return values;
  }
  if (source.opcode() != kConcatenate || source.shape().rank() != 1) return std::nullopt;
  for (const Instruction* operand : source.operands()) {
    const auto splat = ConstantInteger(*operand);
    if (!splat) return std::nullopt;
    values.insert(values.end(), operand->shape().element_count(), *splat);
  }
  return values;
}

const Instruction& SkipReshapes(const Instruction& instruction) {
  const Instruction* source = &instruction;
  while (source->opcode() == kReshape) source = source->operand(0);
  return *source;
}

bool IsUpdate(const Instruction& instruction) {
  return instruction.opcode() == kDynamicUpdateSlice ||
         (instruction.opcode() == kScatter && instruction.shape().is_array());
}

bool IsElementOf(const Instruction& instruction, const Instruction& tuple, int64_t index) {
  return instruction.opcode() == kGetTupleElement && instruction.operand(0) == &tuple &&
         instruction.tuple_index() == index;
}

bool IsResultUsed(const Instruction& instruction, int64_t index) {
  return instruction.is_root() || std::ranges::any_of(instruction.uses(), [&](const hlo::Use& use) {
           return use.user->opcode() != kGetTupleElement || use.user->tuple_index() == index;
         });
}

bool IsScalarComputation(const Computation& computation) {
  return std::ranges::all_of(computation.instructions(), [](const Instruction* instruction) {
    const hlo::Opcode opcode = instruction->opcode();
    if (opcode == kTuple) {
      return std::ranges::all_of(instruction->shape().elements(), &Shape::is_array);
    }
    return instruction->shape().element_count() == 1 &&
           (hlo::IsElementwise(opcode) || opcode == kParameter || opcode == kConstant ||
            opcode == kGetTupleElement || opcode == kBitcastConvert || opcode == kReshape ||
            opcode == kBroadcast || opcode == kCopy);
  });
}

std::optional<hlo::Opcode> SimpleReducer(const Computation& reducer) {
  // One operation on floats gives the same result through a wider type.
  const auto widens = [](const Instruction* wide, const Instruction* narrow) {
    const ElementType from = narrow->shape().type(), to = wide->shape().type();
    return IsFloat(from) && IsFloat(to) && (from == to || BitWidth(from) < BitWidth(to));
  };
  const Instruction* root = reducer.root();
  if (root->opcode() == kConvert && widens(root->operand(0), root)) root = root->operand(0);
  if (reducer.parameter_count() != 2 || root->operand_count() != 2) return std::nullopt;
  std::vector<Instruction*> operands = root->operands();
  for (Instruction*& x : operands) {
    if (x->opcode() == kConvert && widens(x, x->operand(0))) x = x->operand(0);
  }
  for (hlo::Opcode opcode : {kAdd, kMultiply, kMinimum, kMaximum, kAnd, kOr, kXor}) {
    if (root->opcode() == opcode && std::ranges::is_permutation(operands, reducer.parameters())) {
      return opcode;
    }
  }
  return std::nullopt;
}

bool Subtracts(const Computation& combiner) {
  return combiner.root()->opcode() == kSubtract &&
         combiner.root()->operands() == combiner.parameters();
}

bool MayReorder(const Instruction& fold) {
  if (fold.opcode() == kDot || fold.opcode() == kConvolution) return true;
  return fold.opcode() == kReduce && (SimpleReducer(*fold.callee()) || fold.attributes().commutes);
}

bool RoundsByOrder(const Instruction& fold) {
  if (!IsFloat(fold.shape().type())) return false;
  const auto operation = fold.callees().empty() ? kAdd : SimpleReducer(*fold.callees().back());
  return operation == kAdd || operation == kMultiply;
}

std::optional<Scan> MatchScan(const Instruction& instruction) {
  if (instruction.opcode() != kReduceWindow || instruction.operand_count() != 2 ||
      IsSubByte(instruction.shape().type())) {
    return std::nullopt;
  }
  std::optional<Scan> scan;
  const std::vector<hlo::WindowDim>& window = instruction.attributes().window;
  for (int d = 0; d < static_cast<int>(window.size()); ++d) {
    if (window[d] == hlo::WindowDim()) continue;
    const int64_t size = instruction.operand(0)->shape().dim(d);
    const bool forward = window[d] == hlo::WindowDim{.size = size, .padding_low = size - 1};
    const bool backward = window[d] == hlo::WindowDim{.size = size, .padding_high = size - 1};
    if (scan || !(forward || backward)) return std::nullopt;
    scan = Scan{d, backward};
  }
  return scan;
}

// Matches `for (i = start; i < limit; i += step)`.
std::optional<int64_t> TripCount(const Instruction& loop) {
  const Instruction& test = *loop.while_condition()->root();
  const Instruction &initial = *loop.operand(0), &next = *loop.while_body()->root();
  if (test.opcode() != kCompare || test.attributes().direction != hlo::Direction::kLt ||
      !IsStateElement(*test.operand(0)) || initial.opcode() != kTuple || next.opcode() != kTuple ||
      std::ranges::any_of(loop.while_condition()->instructions(), &Instruction::HasSideEffect)) {
    return std::nullopt;
  }
  const int64_t counter = test.operand(0)->tuple_index();
  const Instruction& sum = *next.operand(counter);
  if (sum.opcode() != kAdd || !IsStateElement(*sum.operand(0)) ||
      sum.operand(0)->tuple_index() != counter) {
    return std::nullopt;
  }
  const auto start = ConstantInteger(*initial.operand(counter));
  const auto limit = ConstantInteger(*test.operand(1)), step = ConstantInteger(*sum.operand(1));
  if (!start || !limit || !step || *step < 1) return std::nullopt;
  const int64_t trips = std::max<int64_t>((*limit - *start + *step - 1) / *step, 0);
  const bool may_wrap = static_cast<double>(*start + trips * *step) >=
                        std::ldexp(1.0, BitWidth(sum.shape().type()) - 1);
  return may_wrap ? std::nullopt : std::optional(trips);
}

void RecordTripCount(Instruction& loop) {
  if (const auto trips = TripCount(loop)) {
    loop.mutable_attributes().other.push_back({std::string(kTripCount), std::to_string(*trips)});
  }
}

std::optional<int64_t> RecordedTripCount(const Instruction& loop) {
  const std::string_view text = hlo::Find(loop.attributes().other, kTripCount);
  if (text.empty()) return std::nullopt;
  return std::stoll(std::string(text));
}

}  // namespace chorus::compile
