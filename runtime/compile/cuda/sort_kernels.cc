// A merge sort. Each pass doubles the sorted runs, and has a thread for each element of its
// output, which finds its source by a binary search. Every thread reads within its runs and writes
// its own element, so even an inconsistent comparator cannot make it touch other memory.

#include <algorithm>
#include <bit>

#include "chorus/runtime/compile/cuda/kernels.h"
#include "chorus/runtime/compile/ir/addressing.h"
#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/operations.h"

namespace chorus::compile {
namespace {

using hlo::Instruction;
using Parameters = KernelWriter::Parameters;

int Passes(const Instruction& sort) {
  const int64_t length = sort.operand(0)->shape().dim(sort.dimensions()[0]);
  return std::bit_width<uint64_t>(std::max<int64_t>(length, 2) - 1);
}

// `p.number` is the length of the input's runs, a power of two.
void Merge(const Instruction& sort, const Parameters& p, Value item) {
  Builder& b = p.builder;
  Addressing addressing(b);
  const Shape& shape = sort.operand(0)->shape();
  const int64_t dim = sort.dimensions()[0];
  const int64_t length = shape.dim(dim);
  const Index own = addressing.atoms().Delinearize(
      addressing.Bind(item, 0, shape.element_count() - 1), shape.dims());
  const auto load = [&](int operand, Value position) {
    Index index = own;
    index[dim] = addressing.Bind(Min(position, length - 1), 0, length - 1);
    return addressing.LoadElement(p.reads[operand], sort.operand(operand)->shape(), {index});
  };
  const auto precedes = [&](Value first, Value second) {
    Values arguments;
    for (int i = 0; i < sort.operand_count(); ++i) {
      arguments.push_back(load(i, first));
      arguments.push_back(load(i, second));
    }
    return Apply(b, *sort.callee(), arguments)[0];
  };

  const Value position = b.Pin(addressing.ValueOf(own[dim]));
  const Value left = position & -(p.number * 2);
  const Value right = Min(left + p.number, length);
  const Value end = Min(right + p.number, length);
  const Value earlier = position - left;
  // The search is for how many of the `earlier` outputs come from the left run.
  const Value steps = 64 - CountLeadingZeros(p.number);
  const Value taken = b.Loop(
      b.scope(), b.Int(kInt64, 0), steps,
      {Max(earlier - (end - right), 0), Min(earlier, right - left)},
      [&](Value, const Values& range) -> Values {
        const Value middle = (range[0] + range[1]) >> 1;
        const Value too_many = Equal(range[0], range[1]) |
                               precedes(Max(right + (earlier - middle) - 1, 0), left + middle);
        return {Select(too_many, range[0], middle + 1), Select(too_many, middle, range[1])};
      })[0];
  const Value from_left = left + taken;
  const Value from_right = right + (earlier - taken);
  const Value takes_right =
      (from_right < end) & ((from_left >= right) | precedes(from_right, from_left));
  const Value source = Select(takes_right, from_right, from_left);
  for (int i = 0; i < sort.operand_count(); ++i) {
    addressing.StoreElement(p.writes[i], sort.operand(i)->shape(), {own}, load(i, source));
  }
}

}  // namespace

int64_t SortScratchBytes(const Instruction& sort) {
  int64_t bytes = 0;
  for (const Instruction* operand : sort.operands()) {
    bytes += KernelWriter::ScratchPart(operand->shape().device_bytes());
  }
  return Passes(sort) > 1 ? bytes : 0;
}

void WriteSort(KernelWriter& writer) {
  const Instruction& sort = writer.instruction();
  const int passes = Passes(sort);
  Slices spare;
  for (const plan::Slice& result : writer.results())
    spare.push_back(writer.TakeScratch(result.size));
  writer.CountTraffic((passes - 1) * 2 * sort.shape().device_bytes());
  const Slices* from = &writer.operands();
  for (int pass = 0; pass < passes; ++pass) {
    const Slices* to = (passes - pass) % 2 == 1 ? &writer.results() : &spare;
    writer.AddItems(sort.operand(0)->shape().element_count(), {*from, *to, int64_t{1} << pass},
                    [&](const Parameters& p, Value item) { Merge(sort, p, item); });
    from = to;
  }
}

}  // namespace chorus::compile
