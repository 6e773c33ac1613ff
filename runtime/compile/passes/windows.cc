#include "chorus/runtime/compile/passes/windows.h"

#include "chorus/runtime/compile/index/operand_map.h"

namespace chorus::compile {

using enum hlo::Opcode;

Windows Windows::Of(const hlo::Instruction& scatter) {
  return {scatter.operand(1), scatter.attributes().indexing, IndexedWindowSizes(scatter),
          scatter.operand(2)->shape().dims()};
}

Op Windows::Read(Op table) const {
  return table->parent()->Add(kGather, Shape(table->shape().type(), update_dims), {table, indices},
                              {.slice_sizes = sizes, .indexing = dims});
}

Op Windows::Add(Op table, Op updates) const {
  return Scatter(table, updates, Reducer(*table->parent()->parent(), kAdd, table->shape().type()));
}

Op Windows::Write(Op table, Op updates) const {
  hlo::Computation& second = *table->parent()->parent()->AddComputation("second");
  second.AddParameter(Shape(table->shape().type()));
  second.set_root(second.AddParameter(Shape(table->shape().type())));
  return Scatter(table, updates, &second);
}

Op Windows::Scatter(Op table, Op updates, hlo::Computation* combiner) const {
  return table->parent()->Add(kScatter, table->shape(), {table, indices, updates},
                              {.indexing = dims}, {combiner});
}

}  // namespace chorus::compile
