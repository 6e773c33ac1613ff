#include "chorus/runtime/compile/host/exact_products.h"

#include <cmath>

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/core/literal.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// A subnormal product is far below the last bit of a number of this size.
constexpr double kLeastTerm = 0x1p-90;

double Magnitude(Op x) {
  const Literal* constant = SplatConstant(*x);
  return constant == nullptr ? 0 : std::abs(constant->AsDouble());
}

bool ScalesDown(Op factor) {
  int exponent = 0;
  return std::frexp(Magnitude(factor), &exponent) == 0.5 && exponent <= 0;
}

}  // namespace

void FuseExactProducts(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    for (const Op sum : computation->instructions()) {
      const ElementType type = sum->shape().type();
      if (sum->opcode() != kAdd || (type != ElementType::kF32 && type != ElementType::kF64))
        continue;
      const int side = sum->operand(0)->opcode() == kMultiply ? 0 : 1;
      const Op product = sum->operand(side), term = sum->operand(1 - side);
      if (product->opcode() != kMultiply || product->uses().size() > 1 ||
          !(Magnitude(term) >= kLeastTerm) ||
          !(ScalesDown(product->operand(0)) || ScalesDown(product->operand(1)))) {
        continue;
      }
      const Op fused =
          computation->Add(kFma, sum->shape(), {product->operand(0), product->operand(1), term});
      fused->set_name(sum->name());
      Replace(sum, fused);
    }
  }
}

}  // namespace chorus::compile
