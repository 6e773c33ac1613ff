#include "chorus/runtime/compile/cuda/lowerings.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/index/operand_map.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

constexpr size_t kMaxConcatenated = 128;

Op TopKAsSort(Op top) {
  const Op input = top->operand(0);
  const int64_t dim = input->shape().rank() - 1;
  const Op positions = Iota(*top->parent(), input->shape().WithType(ElementType::kS32), dim);
  const ElementType type = input->shape().type();
  hlo::Computation& order = *top->parent()->parent()->AddComputation("top_k_order");
  for (const ElementType each : {type, type, ElementType::kS32, ElementType::kS32}) {
    order.AddParameter(Shape(each));
  }
  order.set_root(Compare(top->attributes().largest ? hlo::Direction::kGt : hlo::Direction::kLt,
                         order.parameter(0), order.parameter(1)));
  if (IsFloat(type))
    order.root()->mutable_attributes().compare_type = hlo::CompareType::kTotalOrder;
  const Op sorted =
      top->parent()->Add(kSort, Shape::Tuple({input->shape(), positions->shape()}),
                         {input, positions}, {.dimensions = {dim}, .is_stable = true}, {&order});
  sorted->set_name(top->name());
  return MapLeaves(sorted,
                   [&](Op leaf, int64_t) { return Slice(leaf, dim, 0, top->attributes().k); });
}

// A kernel's parameters are limited, and each operand adds a branch to it.
Op ConcatenateInStages(Ops parts, int64_t dim) {
  while (parts.size() > kMaxConcatenated) {
    Ops joined;
    for (auto first = parts.begin(); first != parts.end();) {
      const auto end = first + std::min<size_t>(kMaxConcatenated, parts.end() - first);
      joined.push_back(Concatenate({first, end}, dim));
      first = end;
    }
    parts = std::move(joined);
  }
  return Concatenate(parts, dim);
}

// Whether the scatter changes one element in each row of an array that is not in memory. The
// gradient of a cross entropy is one.
bool IsOneHot(Op scatter) {
  if (scatter->opcode() != kScatter || ScatterArity(*scatter) != 1 ||
      scatter->operand(0)->opcode() != kBroadcast || scatter->shape().element_count() == 0) {
    return false;
  }
  const hlo::IndexingDims& dims = scatter->attributes().indexing;
  return dims.index_map.size() == 1 &&
         std::ssize(dims.operand_batching) + 1 == scatter->shape().rank() &&
         std::ranges::is_sorted(dims.operand_batching) &&
         std::ranges::is_sorted(dims.indices_batching) &&
         std::ranges::all_of(std::span(scatter->operands()).subspan(1), [&](Op x) {
           return x->shape().element_count() * scatter->shape().dim(dims.index_map[0]) ==
                  scatter->shape().element_count();
         });
}

// A selection fuses with its users, where a scatter would have to store the whole array.
Op OneHotAsSelect(Op scatter) {
  const hlo::IndexingDims& dims = scatter->attributes().indexing;
  const Op array = scatter->operand(0);
  hlo::Dims rows = array->shape().dims();
  rows.erase(rows.begin() + dims.index_map[0]);
  const auto spread = [&](Op x) {
    return Broadcast(Reshape(x, rows), array->shape().dims(), dims.operand_batching);
  };
  const bool narrow = scatter->operand(1)->shape().type() == ElementType::kS32 &&
                      array->shape().dim(dims.index_map[0]) >> 31 == 0;
  const Op targets =
      spread(ConvertTo(scatter->operand(1), narrow ? ElementType::kS32 : ElementType::kS64));
  const Op positions = Iota(*scatter->parent(), targets->shape(), dims.index_map[0]);
  return Where(Compare(hlo::Direction::kEq, positions, targets),
               ApplyToArrays(*scatter->callee(), {array, spread(scatter->operand(2))}), array);
}

}  // namespace

void LowerForKernels(Op instruction) {
  if (instruction->opcode() == kTopK && instruction->attributes().k > kMaxSelected) {
    Replace(instruction, TopKAsSort(instruction));
  } else if (instruction->opcode() == kConcatenate &&
             instruction->operands().size() > kMaxConcatenated) {
    Replace(instruction,
            ConcatenateInStages(instruction->operands(), instruction->dimensions()[0]));
  } else if (IsOneHot(instruction)) {
    Replace(instruction, OneHotAsSelect(instruction));
  }
}

}  // namespace chorus::compile
