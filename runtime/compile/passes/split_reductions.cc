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
  while (parts > 1 && dims[dim] % parts != 0) --parts;
  if (parts < 2) return;

  dims[dim] /= parts;
  dims.insert(dims.begin() + dim, parts);
  for (int64_t& d : reduced) d += d >= dim ? 1 : 0;
  const int64_t position = dim - (outer - reduced.begin());
  const hlo::Opcode opcode = *SimpleReducer(*reduce->callee());
  const ElementType wide = IsFloat(type) && BitWidth(type) < 32 ? ElementType::kF32 : type;
  const Op initial = ConvertTo(reduce->operand(1), wide);
  const Op partial = Reduce(opcode, ConvertTo(Reshape(input, dims), wide), initial, reduced);
  partial->set_name(reduce->name() + ".parts");
  const Op total = ConvertTo(Reduce(opcode, partial, initial, {position}), type);
  total->set_name(reduce->name());
  Replace(reduce, total);
}

}  // namespace

void SplitReductions(hlo::Module& module, int64_t results) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op instruction : computation->instructions()) {
      if (instruction->opcode() == kReduce && !instruction->dimensions().empty() &&
          InitialValueRepeats(*instruction)) {
        Split(instruction, results);
      }
    }
  }
}

}  // namespace chorus::compile
