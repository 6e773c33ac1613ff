#include "chorus/runtime/compile/host/channels_last.h"

#include <algorithm>
#include <unordered_set>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using enum hlo::Opcode;

// A convolution with fewer features or terms does not repay a transpose.
constexpr int64_t kMinFeatures = 16, kMinTerms = 24;

// Where dimension `d` of an array of `rank` goes.
int64_t Moved(int64_t d, int64_t rank) { return d == 0 ? 0 : d == 1 ? rank - 1 : d - 1; }

Dims Moved(Dims dims, int64_t rank) {
  for (int64_t& d : dims) d = Moved(d, rank);
  return dims;
}

// For a list with an entry for each dimension, or none.
template <class List>
List Rotated(List list) {
  if (!list.empty()) std::rotate(list.begin() + 1, list.begin() + 2, list.end());
  return list;
}

class Mover {
 public:
  void Visit(Op x) {
    // The bits of a repeated sum must depend on its shapes alone.
    if (x->attributes().is_repeated || !x->shape().is_array()) return;
    const bool follows =
        std::ranges::any_of(x->operands(), [&](Op y) { return moved_.contains(y); });
    if (x->opcode() == kConvolution) return Convolution(x, follows);
    if (!follows) return;
    const int64_t rank = x->shape().rank();
    switch (x->opcode()) {
      case kReduce:
        return Reduction(x, x->operand(0)->shape().rank());
      case kConcatenate:
      case kPad:
      case kSlice:
      case kReduceWindow:
      case kSelectAndScatter:
        // A window takes its elements in order, and the features' place in that must not matter.
        if (!x->attributes().window.empty() && x->attributes().window[1].size > 1) return;
        break;
      default:
        if (!hlo::IsElementwise(x->opcode())) return;
    }
    Ops operands;
    for (const Op operand : x->operands()) operands.push_back(ChannelsLast(operand));
    const Op clone = x->parent()->AddClone(*x, operands);
    hlo::Attributes& attributes = clone->mutable_attributes();
    attributes.dimensions = Moved(attributes.dimensions, rank);
    attributes.padding = Rotated(attributes.padding);
    attributes.slice = Rotated(attributes.slice);
    attributes.window = Rotated(attributes.window);
    Substitute(x, clone);
  }

 private:
  Op ChannelsLast(Op x) {
    const int64_t rank = x->shape().rank();
    if (rank == 0) return x;
    if (moved_.contains(x)) return x->operand(0);
    if (x->opcode() == kBroadcast && std::ranges::is_sorted(Moved(x->dimensions(), rank))) {
      return Broadcast(x->operand(0), Rotated(x->shape().dims()), Moved(x->dimensions(), rank));
    }
    return Transpose(x, Rotated(Sequence(rank)));
  }

  void Substitute(Op x, Op channels_last) {
    const int64_t rank = x->shape().rank();
    channels_last->set_shape(Shape(x->shape().type(), Rotated(x->shape().dims())));
    const Op back = Transpose(channels_last, Moved(Sequence(rank), rank));
    moved_.insert(back);
    Replace(x, back);
  }

  void Convolution(Op x, bool follows) {
    const hlo::ConvolutionDims& old = x->attributes().convolution;
    const int64_t rank = x->shape().rank();
    if (rank < 4 || !IsFloat(x->shape().type()) || old.input_batch != 0 || old.input_feature != 1 ||
        old.output_batch != 0 || old.output_feature != 1 || x->shape().dim(1) < kMinFeatures ||
        (!follows && Product(FoldSizes(*x)) < kMinTerms)) {
      return;
    }
    const Op clone = x->parent()->AddClone(*x, {ChannelsLast(x->operand(0)), x->operand(1)});
    hlo::ConvolutionDims& dims = clone->mutable_attributes().convolution;
    dims.input_feature = dims.output_feature = rank - 1;
    dims.input_spatial = Moved(dims.input_spatial, rank);
    dims.output_spatial = Moved(dims.output_spatial, rank);
    Substitute(x, clone);
  }

  // Only if the result's dimensions keep their order.
  void Reduction(Op x, int64_t rank) {
    Dims kept = Sequence(rank);
    std::erase_if(kept, [&](int64_t d) { return std::ranges::count(x->dimensions(), d) > 0; });
    if (!MayReorder(*x) || !std::ranges::is_sorted(Moved(kept, rank))) return;
    x->SetOperand(0, ChannelsLast(x->operand(0)));
    Dims dims = Moved(x->dimensions(), rank);
    std::ranges::sort(dims);
    x->mutable_attributes().dimensions = dims;
  }

  // The transposes that give the program its own layout back.
  std::unordered_set<Op> moved_;
};

}  // namespace

void MoveChannelsLast(hlo::Module& module) {
  for (hlo::Computation* computation : GlobalComputations(module)) {
    Mover mover;
    for (const Op instruction : computation->PostOrder()) mover.Visit(instruction);
    computation->RemoveDeadInstructions();
  }
}

}  // namespace chorus::compile
