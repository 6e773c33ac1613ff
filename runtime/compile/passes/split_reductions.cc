#include <algorithm>
#include <cmath>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/passes.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using enum hlo::Opcode;

constexpr int64_t kMinElements = 1 << 16, kMinPart = 256;

// The first stage starts every part from the initial value, so that must not count more than once.
bool InitialValueRepeats(const hlo::Instruction& reduce) {
  const std::optional<hlo::Opcode> opcode = SimpleReducer(*reduce.callee());
  if (!opcode) return false;
  if (*opcode == kMultiply) return IsSplatOf(*reduce.operand(1), 1);
  return (*opcode != kAdd && *opcode != kXor) || IsSplatOf(*reduce.operand(1), 0);
}

bool IsLongInnerProduct(const hlo::Instruction& dot) {
  const ElementType type = dot.shape().type();
  return dot.opcode() == kDot && dot.shape().rank() == 0 &&
         (type == ElementType::kF32 || type == ElementType::kF64) &&
         std::ranges::all_of(dot.operands(),
                             [&](Op x) { return BitWidth(x->shape().type()) <= BitWidth(type); }) &&
         dot.operand(0)->shape().element_count() >= kMinElements &&
         dot.attributes().dot.lhs_contracting == dot.attributes().dot.rhs_contracting;
}

Op AsReduction(Op dot) {
  const ElementType type = dot->shape().type();
  const Op products =
      Binary(kMultiply, ConvertTo(dot->operand(0), type), ConvertTo(dot->operand(1), type));
  const Op sum = Reduce(kAdd, products, Like(dot, 0), Sequence(products->shape().rank()));
  sum->set_name(dot->name());
  Replace(dot, sum);
  return sum;
}

void Split(Op reduce, int64_t results) {
  const Op input = reduce->operand(0);
  const ElementType type = input->shape().type();
  Dims dims = input->shape().dims(), reduced = reduce->dimensions();
  std::ranges::sort(reduced);
  // Neighbouring results along the last dimension share a vector, so they count as fewer.
  const int64_t count = reduce->shape().element_count();
  const int64_t shares = reduced.back() + 1 == std::ssize(dims) ? count : (count + 63) / 64;
  if (input->shape().element_count() < kMinElements || shares * 2 >= results) return;
  const auto outer = std::ranges::find_if(reduced, [&](int64_t d) { return dims[d] > 1; });
  if (outer == reduced.end()) return;
  const int64_t dim = *outer, length = input->shape().element_count() / count;
  int64_t parts = std::min({dims[dim], results / shares, length / kMinPart});
  if (parts < 2) return;
  const int64_t most = parts;
  while (dims[dim] % parts != 0) --parts;
  if (2 * parts <= most) parts = most;
  const int64_t size = dims[dim], divided = size / parts * parts;
  const Dims all_reduced = reduced;

  dims[dim] /= parts;
  dims.insert(dims.begin() + dim, parts);
  for (int64_t& d : reduced) d += d >= dim ? 1 : 0;
  const int64_t position = dim - (outer - reduced.begin());
  const hlo::Opcode opcode = *SimpleReducer(*reduce->callee());
  const ElementType wide = AccumulatorType(type);
  const Op initial = ConvertTo(reduce->operand(1), wide);
  const Op partial = Reduce(opcode, ConvertTo(Reshape(Slice(input, dim, 0, divided), dims), wide),
                            initial, reduced);
  partial->set_name(reduce->name() + ".parts");
  Op total = Reduce(opcode, partial, initial, {position});
  if (divided < size) {
    const Op rest = ConvertTo(Slice(input, dim, divided, size), wide);
    total = Binary(opcode, total, Reduce(opcode, rest, initial, all_reduced));
  }
  total = ConvertTo(total, type);
  total->set_name(reduce->name());
  Replace(reduce, total);
}

}  // namespace

void SplitReductions(hlo::Module& module, int64_t results) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->instructions()) {
      const Op reduce = IsLongInnerProduct(*instruction) ? AsReduction(instruction) : instruction;
      if (reduce->opcode() == kReduce && !reduce->dimensions().empty() &&
          InitialValueRepeats(*reduce)) {
        Split(reduce, results);
      }
    }
  }
}

}  // namespace chorus::compile
