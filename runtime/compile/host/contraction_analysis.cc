#include "chorus/runtime/compile/host/contraction_analysis.h"

#include <algorithm>

namespace chorus::compile {
namespace {

constexpr int kMaxViews = 16;

bool IsLinear(const Affine& x) {
  return std::ranges::all_of(x.terms(),
                             [](const Affine::Term& t) { return t.atom->kind == Atom::kVariable; });
}

bool Uses(const Index& index, const Atom* variable) {
  return std::ranges::any_of(index, [&](const Affine& x) { return x.DependsOn(variable); });
}

}  // namespace

ContractionLoops::ContractionLoops(AtomPool& atoms, const hlo::Instruction& product,
                                   const hlo::Instruction* transpose)
    : atoms_(atoms), product_(product) {
  const hlo::ConvolutionDims& convolution = product.attributes().convolution;
  const int64_t groups = convolution.feature_group_count * convolution.batch_group_count;
  Index position, inner;
  for (int d = 0; d < product.shape().rank(); ++d) {
    const int64_t outer = d == convolution.output_feature ? groups : 1;
    const int64_t size = product.shape().dim(d) / outer;
    const Affine group = atoms.Variable(0, outer - 1);
    position.push_back(group * size + atoms.Variable(0, size - 1));
  }
  for (int64_t size : FoldSizes(product)) {
    inner.push_back(atoms.Variable(0, size - 1));
    if (size > 1) variables_.depth.push_back(inner.back().terms()[0].atom);
  }
  for (int i = 0; i < 2; ++i) indices_[i] = MapOperand(atoms, product, i, position, inner).index;

  Index stored = position;
  for (size_t d = 0; transpose != nullptr && d < stored.size(); ++d) {
    stored[d] = position[transpose->dimensions()[d]];
  }
  result_ = atoms.Linearize(stored, (transpose != nullptr ? *transpose : product).shape().dims());
  std::vector<Affine::Term> terms(result_.terms().begin(), result_.terms().end());
  std::ranges::sort(terms, std::greater(), &Affine::Term::factor);
  for (const Affine::Term& term : terms) {
    const bool left = Uses(indices_[0], term.atom), right = Uses(indices_[1], term.atom);
    if (left != right) column_operand_ = left ? 0 : 1;
  }
  for (const Affine::Term& term : terms) {
    const bool in_b = Uses(indices_[column_operand_], term.atom);
    const bool in_a = Uses(indices_[1 - column_operand_], term.atom);
    (in_a && in_b ? variables_.batch
     : in_b       ? variables_.columns
                  : variables_.rows)
        .push_back(term.atom);
  }
}

ContractionLoops::Source ContractionLoops::SourceOf(int operand) const {
  const hlo::Instruction* array = product_.operand(operand);
  Index index = indices_[operand];
  Source source{array, atoms_.Linearize(index, array->shape().dims())};
  for (int views = 0; views < kMaxViews && IsView(*array); ++views) {
    index = MapOperand(atoms_, *array, 0, index).index;
    array = array->operand(0);
    const Affine offset = atoms_.Linearize(index, array->shape().dims());
    if (IsLinear(offset)) source = {array, offset};
  }
  return source;
}

Contraction ContractionLoops::Describe(const Affine& a, const Affine& b) const {
  const auto axes = [&](const std::vector<const Atom*>& variables) {
    Axes all;
    for (const Atom* x : variables) {
      all.push_back({x->max + 1, a.FactorOf(x), b.FactorOf(x), result_.FactorOf(x)});
    }
    return all;
  };
  return {axes(variables_.batch),
          axes(variables_.rows),
          axes(variables_.columns),
          axes(variables_.depth),
          a.constant(),
          b.constant(),
          HostByteWidth(product_.shape().type())};
}

}  // namespace chorus::compile
