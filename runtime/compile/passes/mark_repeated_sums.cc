// Numbers values by a hash of how they are computed, through barriers and into control flow, where
// Simplify cannot merge them. Two values that share a number by chance only lose a little speed.

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

uint64_t Mix(uint64_t hash, uint64_t more) {
  hash = (hash ^ more) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

// One number for an array, and one for each element of a tuple.
using Numbers = std::vector<uint64_t>;

class Numbering {
 public:
  explicit Numbering(const hlo::Module& module) : numbers_(module.instruction_id_limit()) {}

  // A computation's callers come first.
  void Visit(const hlo::Computation& computation) {
    for (const Op x : computation.PostOrder()) {
      if (Of(x).empty()) Of(x) = Compute(x);
      if (hlo::IsControlFlow(x->opcode())) PassOn(x);
      if (!IsFold(*x) || !RoundsByOrder(*x)) continue;
      if (const auto [first, added] = sums_.try_emplace(Of(x)[0], x); !added) {
        first->second->mutable_attributes().is_repeated = true;
        x->mutable_attributes().is_repeated = true;
      }
    }
  }

 private:
  Numbers& Of(Op x) { return numbers_[x->id()]; }

  static Numbers Spread(uint64_t hash, const Shape& shape) {
    Numbers numbers(std::max<size_t>(shape.elements().size(), 1));
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = Mix(hash, i);
    return numbers;
  }
  static Numbers Fresh(Op x) { return Spread(Mix(~uint64_t{0}, x->id()), x->shape()); }

  Numbers Compute(Op x) {
    const hlo::Opcode opcode = x->opcode();
    if (opcode == kOptimizationBarrier || opcode == kAddDependency || opcode == kCopy) {
      return Of(x->operand(0));
    }
    if (opcode == kGetTupleElement) {
      const uint64_t number = Of(x->operand(0))[x->tuple_index()];
      return x->shape().is_tuple() ? Spread(number, x->shape()) : Numbers{number};
    }
    if (opcode == kParameter || opcode == kCustomCall || opcode == kInfeed ||
        hlo::IsControlFlow(opcode)) {
      return Fresh(x);
    }
    Numbers operands;
    for (const Op operand : x->operands()) operands.push_back(Of(operand)[0]);
    if (opcode == kTuple && !operands.empty()) return operands;
    if (opcode == kAdd || opcode == kMultiply) std::ranges::sort(operands);
    uint64_t hash =
        Mix(static_cast<uint64_t>(opcode), static_cast<uint64_t>(x->shape().type()) << 8);
    for (const uint64_t operand : operands) hash = Mix(hash, operand);
    for (const hlo::Dims* dims : {&x->shape().dims(), &x->dimensions()}) {
      for (const int64_t dim : *dims) hash = Mix(hash, dim);
    }
    for (const hlo::SliceDim& dim : x->attributes().slice) hash = Mix(hash, dim.start);
    if (x->literal() != nullptr) {
      const auto bytes = x->literal()->bytes();
      hash = Mix(hash, std::hash<std::string_view>()(
                           {reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
    }
    return Spread(hash, x->shape());
  }

  void PassOn(Op control) {
    if (control->opcode() == kConditional) {
      for (size_t i = 0; i < control->callees().size(); ++i) {
        Of(control->callee(i)->parameter(0)) = Of(control->operand(i + 1));
      }
      return;
    }
    // Only what the body passes through is the same in every iteration.
    const Op state = control->while_body()->parameter(0), next = control->while_body()->root();
    Numbers numbers = Fresh(state);
    for (int i = 0; next->opcode() == kTuple && i < next->operand_count(); ++i) {
      if (IsElementOf(*next->operand(i), *state, i)) numbers[i] = Of(control->operand(0))[i];
    }
    Of(state) = Of(control->while_condition()->parameter(0)) = numbers;
  }

  std::vector<Numbers> numbers_;  // By instruction.
  std::unordered_map<uint64_t, Op> sums_;
};

}  // namespace

void MarkRepeatedSums(hlo::Module& module) {
  Numbering numbering(module);
  const std::vector<hlo::Computation*> computations = GlobalComputations(module);
  for (auto it = computations.rbegin(); it != computations.rend(); ++it) numbering.Visit(**it);
}

}  // namespace chorus::compile
