#include <algorithm>

#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/passes/reducers.h"

namespace chorus::compile {
namespace {

using hlo::Dims;

// The most terms that are combined one by one.
constexpr int64_t kMaxTerms = 32;

// Every other element along the last dimension, leaving out a last one that has no partner.
Op OneOfEachPair(Op x, int64_t which) {
  Dims dims = x->shape().dims();
  dims.back() /= 2;
  Dims paired = dims;
  paired.push_back(2);
  const int64_t last = x->shape().rank() - 1;
  const Op pairs = Reshape(Slice(x, last, 0, 2 * dims.back()), paired);
  return Reshape(Slice(pairs, last + 1, which, which + 1), dims);
}

// `count` initial values along `dim`, and otherwise the size of `like`.
Op Initials(Op original, Op like, int dim, int64_t count) {
  Dims dims = like->shape().dims();
  dims[dim] = count;
  return Broadcast(original->operand(1), dims);
}

// The scan `original`, of another array. HLO pads a window with its initial value, so that may
// count any number of times.
Op ScanLike(Op original, Op x, Scan scan) {
  const auto [dim, reversed] = scan;
  const Dims& dims = x->shape().dims();
  const int64_t length = dims[dim];
  if (length <= kMaxTerms) {
    std::vector<hlo::WindowDim> window(dims.size());
    window[dim].size = length;
    (reversed ? window[dim].padding_high : window[dim].padding_low) = length - 1;
    return x->parent()->Add(hlo::Opcode::kReduceWindow, x->shape(), {x, original->operand(1)},
                            {.window = window}, original->callees());
  }
  const auto in_order = [&](Op nearer, Op further) {
    return scan.reversed ? Ops{further, nearer} : Ops{nearer, further};
  };
  const int64_t blocks = (length + kMaxTerms - 1) / kMaxTerms, spare = blocks * kMaxTerms - length;
  const Op padded = Concatenate(in_order(x, Initials(original, x, dim, spare)), dim);
  Dims split = dims;
  split[dim] = blocks;
  const Dims one_each = split;
  split.insert(split.begin() + dim + 1, kMaxTerms);
  const Op within = ScanLike(original, Reshape(padded, split), {dim + 1, reversed});
  const int64_t end = reversed ? 0 : kMaxTerms - 1, skipped = reversed ? 1 : 0;
  const Op totals =
      ScanLike(original, Reshape(Slice(within, dim + 1, end, end + 1), one_each), scan);
  const Op before = Concatenate(
      in_order(Initials(original, x, dim, 1), Slice(totals, dim, skipped, blocks - 1 + skipped)),
      dim);
  Dims from = Sequence(split.size());
  from.erase(from.begin() + dim + 1);
  const Op all =
      ApplyToArrays(*original->callee(), in_order(Broadcast(before, split, from), within));
  return Slice(Reshape(all, padded->shape().dims()), dim, skipped * spare,
               skipped * spare + length);
}

}  // namespace

Op ReduceInPairs(Op reduce) {
  int64_t terms = Product(FoldSizes(*reduce));
  if (terms <= kMaxTerms) return reduce;
  const int arity = reduce->operand_count() / 2;
  Dims order = Sequence(reduce->operand(0)->shape().rank()), dims = ResultDims(*reduce);
  std::ranges::stable_partition(
      order, [&](int64_t d) { return std::ranges::count(reduce->dimensions(), d) == 0; });
  const int64_t last = std::ssize(dims);
  dims.push_back(terms);
  Ops operands = reduce->operands();
  for (int i = 0; i < arity; ++i) operands[i] = Reshape(Transpose(operands[i], order), dims);
  for (; terms > kMaxTerms; terms = (terms + 1) / 2) {
    Ops arguments;
    for (int k = 0; k < 2 * arity; ++k)
      arguments.push_back(OneOfEachPair(operands[k % arity], k / arity));
    const Op combined = ApplyToArrays(*reduce->callee(), arguments);
    for (int i = 0; i < arity; ++i) {
      operands[i] = Concatenate({arity == 1 ? combined : Element(combined, i),
                                 Slice(operands[i], last, terms / 2 * 2, terms)},
                                last);
    }
  }
  const Op rest = reduce->parent()->AddClone(*reduce, operands);
  rest->mutable_attributes().dimensions = {last};
  return rest;
}

Op ScanInBlocks(Op scan) {
  const Scan along = *MatchScan(*scan);
  if (scan->shape().dim(along.dim) <= kMaxTerms) return scan;
  return ScanLike(scan, scan->operand(0), along);
}

}  // namespace chorus::compile
