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

int LargerOperand(const hlo::Instruction& product) {
  return product.operand(0)->shape().element_count() > product.operand(1)->shape().element_count()
             ? 0
             : 1;
}

bool IsStridedRead(const hlo::Instruction& instruction) {
  return IsView(instruction) ||
         (instruction.opcode() == hlo::Opcode::kDynamicSlice &&
          std::ranges::all_of(std::span(instruction.operands()).subspan(1), [](const auto* start) {
            return start->shape().type() == ElementType::kS32;
          }));
}

ContractionLoops::ContractionLoops(AtomPool& atoms, const hlo::Instruction& product,
                                   const hlo::Instruction* transpose,
                                   std::optional<int> column_operand)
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
  column_operand_ = column_operand.value_or(column_operand_);
  for (const Affine::Term& term : terms) {
    const bool in_b = Uses(indices_[column_operand_], term.atom);
    const bool in_a = Uses(indices_[1 - column_operand_], term.atom);
    (in_a && in_b ? variables_.batch
     : in_b       ? variables_.columns
                  : variables_.rows)
        .push_back(term.atom);
  }
}

Affine ContractionLoops::At(Affine x, const Position& position) const {
  const auto assign = [&](const std::vector<const Atom*>& variables, const Affine& flat) {
    hlo::Dims sizes;
    for (const Atom* variable : variables) sizes.push_back(variable->max + 1);
    const Index values = atoms_.Delinearize(flat, sizes);
    for (size_t d = 0; d < sizes.size(); ++d) x = atoms_.Substitute(x, variables[d], values[d]);
  };
  assign(variables_.batch, position.batch);
  assign(variables_.rows, position.row);
  assign(variables_.columns, position.column);
  assign(variables_.depth, position.depth);
  return x;
}

Index ContractionLoops::IndexAt(int operand, const Position& position) const {
  Index index = indices_[operand];
  for (Affine& x : index) x = At(x, position);
  return index;
}

ContractionLoops::Source ContractionLoops::Stored(int operand) const {
  const hlo::Instruction* array = product_.operand(operand);
  return {array, atoms_.Linearize(indices_[operand], array->shape().dims())};
}

ContractionLoops::Source ContractionLoops::Follow(int operand, bool through_arithmetic) const {
  Source source = Stored(operand);
  const hlo::Instruction* array = source.array;
  Index index = indices_[operand];
  std::vector<Start> starts;
  for (int steps = 0; steps < kMaxViews; ++steps) {
    if (IsStridedRead(*array)) {
      Index first;
      for (int d = 0; d + 1 < array->operand_count(); ++d) {
        const int64_t limit = array->operand(0)->shape().dim(d) - array->shape().dim(d);
        first.push_back(atoms_.Variable(0, limit));
        if (limit > 0) starts.push_back({array->operand(d + 1), first[d].terms()[0].atom});
      }
      index = MapOperand(atoms_, *array, 0, index, first).index;
      array = array->operand(0);
    } else if (through_arithmetic && hlo::IsElementwise(array->opcode())) {
      const bool second = array->operand(0)->opcode() == hlo::Opcode::kBroadcast;
      array = second ? array->operands().back() : array->operand(0);
    } else {
      break;
    }
    const Affine offset = atoms_.Linearize(index, array->shape().dims());
    if (IsLinear(offset)) source = {array, offset, starts};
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
          HostByteWidth(product_.shape().type()),
          !variables_.depth.empty() && b.FactorOf(variables_.depth.back()) == 1};
}

}  // namespace chorus::compile
