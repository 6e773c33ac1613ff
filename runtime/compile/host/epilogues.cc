#include <algorithm>
#include <unordered_set>

#include "chorus/runtime/compile/host/contractions.h"
#include "chorus/runtime/compile/host/narrow_gemm.h"
#include "chorus/runtime/compile/host/outlined_contraction.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

// Whether each element of the result depends only on the same element of the parameter `sums`, and
// all is read along rows.
bool IsEpilogue(const hlo::Computation& fused, int sums) {
  std::unordered_set<Op> derived = {fused.parameter(sums)};
  for (const Op x : fused.PostOrder()) {
    const hlo::Opcode opcode = x->opcode();
    const bool is_derived =
        std::ranges::any_of(x->operands(), [&](Op y) { return derived.contains(y); });
    if (hlo::IsElementwise(opcode) || opcode == kReshape) {
      if (is_derived) derived.insert(x);
    } else if (is_derived || (opcode != kParameter && opcode != kConstant && opcode != kBroadcast &&
                              opcode != kIota)) {
      return false;
    }
  }
  return true;
}

bool TakesEpilogue(Op contraction, const Processor& processor) {
  AtomPool atoms;
  const OutlinedContraction outlined(atoms, *contraction);
  const Contraction& shape = outlined.shape;
  Axes result = shape.batch;
  for (const Axes* axes : {&shape.rows, &shape.columns})
    result.insert(result.end(), axes->begin(), axes->end());
  // A repair must see the sums.
  return outlined.epilogue == nullptr && outlined.routine != kSkinny &&
         outlined.product.attributes().padding.empty() && SingleStride(result, &Axis::c) == 1 &&
         Size(shape.columns) * shape.element_bytes >= processor.vector_bytes &&
         !NarrowGemm::Suits(shape, processor);
}

// A kernel may write over an argument or a loop's state, where a product would need a copy.
bool MayReplaceState(Op kernel) {
  return std::ranges::any_of(kernel->operands(), [&](Op x) {
    if (x->shape().device_bytes() != kernel->shape().device_bytes()) return false;
    while (x->opcode() == kBitcast || x->opcode() == kGetTupleElement) x = x->operand(0);
    return x->opcode() == kParameter;
  });
}

void Merge(Op contraction, Op kernel) {
  hlo::Computation& fused = *contraction->callee();
  Ops inputs = contraction->operands(), operands;
  for (const Op operand : kernel->operands()) {
    operands.push_back(operand == contraction ? fused.root()
                                              : fused.AddParameter(operand->shape()));
    if (operand != contraction) inputs.push_back(operand);
  }
  fused.set_root(fused.AddClone(*kernel, operands));
  const Op merged = kernel->parent()->AddClone(*contraction, inputs);
  merged->set_shape(kernel->shape());
  Replace(kernel, merged);
  merged->parent()->Remove(contraction);
}

}  // namespace

void FuseEpilogues(hlo::Module& module, const Processor& processor) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    // Of two products with one user, the later takes it, so that neither has to wait.
    const Ops order = computation->PostOrder();
    for (auto it = order.rbegin(); it != order.rend(); ++it) {
      const Op x = *it;
      if (x->removed() || !IsContraction(*x) || x->is_root() || x->uses().size() != 1) continue;
      const auto [user, operand] = x->uses()[0];
      if (user->opcode() == kFusion && !IsContraction(*user) && user->shape().is_array() &&
          user->shape().type() == x->shape().type() && IsEpilogue(*user->callee(), operand) &&
          !MayReplaceState(user) && TakesEpilogue(x, processor)) {
        Merge(x, user);
      }
    }
  }
}

}  // namespace chorus::compile
