#include <algorithm>
#include <cmath>
#include <map>

#include "chorus/runtime/compile/host/sort.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using hlo::Direction;
using enum hlo::Opcode;
constexpr ElementType kS32 = ElementType::kS32, kS64 = ElementType::kS64, kU32 = ElementType::kU32,
                      kU64 = ElementType::kU64, kF32 = ElementType::kF32, kF64 = ElementType::kF64;

constexpr int kMaxComparatorSize = 200;

// An unsigned integer in the same order as `x`.
Op OrderedBits(Op x, bool total_order, bool descending) {
  const ElementType type = x->shape().type();
  const bool wide = BitWidth(type) == 64;
  const ElementType bits = wide ? kU64 : kU32, integer = wide ? kS64 : kS32;
  const auto constant = [&](uint64_t value) { return ScalarBits(*x->parent(), bits, value); };
  const Op sign = constant(uint64_t{1} << (wide ? 63 : 31));
  if (IsFloat(type)) {
    x = ConvertTo(x, wide ? kF64 : kF32);
    if (!total_order) {
      x = Where(Compare(Direction::kEq, x, Like(x, 0)), Like(x, 0), x);
      x = Where(Compare(Direction::kNe, x, x), Like(x, NAN), x);
    }
    x = BitcastTo(x, bits);
    x = Binary(kXor, x,
               Binary(kOr, Binary(kShiftRightArithmetic, x, constant(wide ? 63 : 31)), sign));
  } else if (IsSigned(type)) {
    x = Binary(kXor, BitcastTo(ConvertTo(x, integer), bits), sign);
  } else {
    x = ConvertTo(x, bits);
  }
  return descending ? Unary(kNot, x) : x;
}

// Finds the whole-array key of a comparator that is f(first) < f(second).
class KeyFinder {
 public:
  explicit KeyFinder(Op sort) : sort_(sort) {}

  /// Null unless `second` is to the odd parameters what `first` is to the even ones.
  Op Key(Op first, Op second) {
    const auto [known, added] = keys_.try_emplace({first->id(), second->id()});
    if (added) known->second = Build(first, second);
    return known->second;
  }

 private:
  Op Build(Op first, Op second) {
    if (first->opcode() != second->opcode() || first->shape() != second->shape() ||
        first->shape().rank() != 0 || first->attributes() != second->attributes()) {
      return nullptr;
    }
    const Shape shape = sort_->operand(0)->shape().WithType(first->shape().type());
    if (first->opcode() == kParameter) {
      const int64_t number = first->parameter_number();
      const bool paired = number % 2 == 0 && second->parameter_number() == number + 1;
      return paired ? sort_->operand(number / 2) : nullptr;
    }
    if (first->opcode() == kConstant) {
      if (first->literal() == nullptr || second->literal() == nullptr ||
          *first->literal() != *second->literal())
        return nullptr;
      return Broadcast(sort_->parent()->AddClone(*first, {}), shape.dims());
    }
    if (!hlo::IsElementwise(first->opcode()) && first->opcode() != kBitcastConvert) return nullptr;
    Ops operands;
    for (int i = 0; i < first->operand_count(); ++i) {
      operands.push_back(Key(first->operand(i), second->operand(i)));
      if (operands.back() == nullptr) return nullptr;
    }
    const Op array = sort_->parent()->AddClone(*first, operands);
    array->set_shape(shape);
    return array;
  }

  Op sort_;
  std::map<std::pair<int, int>, Op> keys_;
};

Op KeyOf(Op sort) {
  if (sort->opcode() == kTopK)
    return OrderedBits(sort->operand(0), true, sort->attributes().largest);
  const Op test = sort->callee()->root();
  const Direction direction = test->attributes().direction;
  if (test->opcode() != kCompare || (direction != Direction::kLt && direction != Direction::kGt) ||
      sort->callee()->instruction_count() > kMaxComparatorSize) {
    return nullptr;
  }
  const Op key = KeyFinder(sort).Key(test->operand(0), test->operand(1));
  if (key == nullptr) return nullptr;
  return OrderedBits(key, test->attributes().compare_type == hlo::CompareType::kTotalOrder,
                     direction == Direction::kGt);
}

}  // namespace

void ExtractSortKeys(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op sort : computation->instructions()) {
      const Op key = sort->opcode() == kSort || sort->opcode() == kTopK ? KeyOf(sort) : nullptr;
      if (key == nullptr) continue;
      Ops operands = sort->operands();
      operands.insert(operands.begin(), key);
      const int64_t dim = sort->opcode() == kSort ? sort->dimensions()[0] : key->shape().rank() - 1;
      const Op by_key =
          computation->Add(kCustomCall, sort->shape(), operands,
                           {.dimensions = {dim}, .target = std::string(kSortByKeyTarget)});
      by_key->set_name(sort->name());
      Replace(sort, by_key);
    }
  }
}

}  // namespace chorus::compile
