#include "chorus/runtime/compile/passes/loop_counter.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using enum hlo::Opcode;

// No attribute in a module's text can have this name.
constexpr std::string_view kTripCount = "trip count";
// Indices are short expressions. Within these limits nothing here overflows, nor would an s32.
constexpr int kMaxDepth = 6;
constexpr int64_t kMaxMagnitude = int64_t{1} << 30;

bool IsStateElement(const Instruction& instruction) {
  return instruction.opcode() == kGetTupleElement && instruction.operand(0)->opcode() == kParameter;
}

class IndexReader {
 public:
  explicit IndexReader(const LoopCounter& counter) : counter_(counter) {}

  std::optional<CounterFunction> Read(const Instruction& x, int depth = 0) const {
    const ElementType type = x.shape().type();
    if (depth > kMaxDepth || !IsInteger(type) || BitWidth(type) < 32) return std::nullopt;
    const auto function = Unchecked(x, depth + 1);
    if (!function ||
        std::max(std::abs(function->base), std::abs(function->slope)) > kMaxMagnitude ||
        !IsWithin(*function, IsSigned(type) ? -kMaxMagnitude : 0, kMaxMagnitude)) {
      return std::nullopt;
    }
    return function;
  }

  bool IsWithin(const CounterFunction& function, int64_t least, int64_t most) const {
    const int64_t first = function.At(counter_.first), last = function.At(counter_.last());
    return std::min(first, last) >= least && std::max(first, last) <= most;
  }

 private:
  std::optional<CounterFunction> Unchecked(const Instruction& x, int depth) const {
    if (const auto constant = ConstantInteger(x)) return CounterFunction{*constant};
    if (IsStateElement(x) && x.tuple_index() == counter_.element) return CounterFunction{0, 1};
    if (x.opcode() == kConvert) return Read(*x.operand(0), depth);
    if (x.opcode() == kSelect) {
      const std::optional<bool> less = IsLess(*x.operand(0), depth);
      return less ? Read(*x.operand(*less ? 1 : 2), depth) : std::nullopt;
    }
    if (x.opcode() != kAdd && x.opcode() != kSubtract && x.opcode() != kMultiply)
      return std::nullopt;
    const auto a = Read(*x.operand(0), depth), b = Read(*x.operand(1), depth);
    if (!a || !b) return std::nullopt;
    if (x.opcode() == kAdd) return CounterFunction{a->base + b->base, a->slope + b->slope};
    if (x.opcode() == kSubtract) return CounterFunction{a->base - b->base, a->slope - b->slope};
    if (a->slope != 0 && b->slope != 0) return std::nullopt;
    return CounterFunction{a->base * b->base, a->base * b->slope + a->slope * b->base};
  }

  // The outcome of a `<` that is the same in all iterations. JAX wraps negative indices with one.
  std::optional<bool> IsLess(const Instruction& test, int depth) const {
    if (test.opcode() != kCompare || test.attributes().direction != hlo::Direction::kLt)
      return std::nullopt;
    const auto a = Read(*test.operand(0), depth), b = Read(*test.operand(1), depth);
    if (!a || !b) return std::nullopt;
    const bool less = a->At(counter_.first) < b->At(counter_.first);
    if (less != (a->At(counter_.last()) < b->At(counter_.last()))) return std::nullopt;
    return less;
  }

  const LoopCounter counter_;
};

}  // namespace

std::optional<LoopCounter> CounterOf(const Instruction& loop) {
  const Instruction& test = *loop.while_condition()->root();
  const Instruction &initial = *loop.operand(0), &next = *loop.while_body()->root();
  if (test.opcode() != kCompare || test.attributes().direction != hlo::Direction::kLt ||
      !IsStateElement(*test.operand(0)) || initial.opcode() != kTuple || next.opcode() != kTuple ||
      std::ranges::any_of(loop.while_condition()->instructions(), &Instruction::HasSideEffect)) {
    return std::nullopt;
  }
  const int64_t element = test.operand(0)->tuple_index();
  const Instruction& sum = *next.operand(element);
  if (sum.opcode() != kAdd || !IsStateElement(*sum.operand(0)) ||
      sum.operand(0)->tuple_index() != element) {
    return std::nullopt;
  }
  const auto first = ConstantInteger(*initial.operand(element));
  const auto limit = ConstantInteger(*test.operand(1)), step = ConstantInteger(*sum.operand(1));
  if (!first || !limit || !step || *step < 1) return std::nullopt;
  const int64_t trips = std::max<int64_t>((*limit - *first + *step - 1) / *step, 0);
  const bool may_wrap = static_cast<double>(*first + trips * *step) >=
                        std::ldexp(1.0, BitWidth(sum.shape().type()) - 1);
  if (may_wrap) return std::nullopt;
  return LoopCounter{element, *first, *step, trips};
}

std::optional<CounterFunction> AsCounterFunction(const Instruction& scalar,
                                                 const LoopCounter& counter, int64_t limit) {
  if (std::max(std::abs(counter.first), std::abs(counter.last())) > kMaxMagnitude)
    return std::nullopt;
  const IndexReader reader(counter);
  const auto function = reader.Read(scalar);
  return function && reader.IsWithin(*function, 0, limit) ? function : std::nullopt;
}

void RecordTripCount(Instruction& loop) {
  if (const auto counter = CounterOf(loop)) {
    loop.mutable_attributes().other.push_back(
        {std::string(kTripCount), std::to_string(counter->trips)});
  }
}

std::optional<int64_t> RecordedTripCount(const Instruction& loop) {
  const std::string_view text = hlo::Find(loop.attributes().other, kTripCount);
  if (text.empty()) return std::nullopt;
  return std::stoll(std::string(text));
}

}  // namespace chorus::compile
