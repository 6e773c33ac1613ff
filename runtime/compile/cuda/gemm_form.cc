#include "chorus/runtime/compile/cuda/gemm_form.h"

#include <algorithm>

#include "chorus/runtime/compile/cuda/kernel_writer.h"
#include "chorus/runtime/compile/index/operand_map.h"
#include "chorus/runtime/compile/passes/fusion.h"
#include "chorus/runtime/compile/passes/patterns.h"

namespace chorus::compile {
namespace {

using hlo::Dims;
using hlo::Instruction;
using enum hlo::Opcode;

enum Role : uint8_t { kBatch, kLhsFree, kRhsFree, kContracting };
constexpr int kResult = 2;
constexpr int64_t kLongAxis = 256;

/// Part of one of the dot's dimensions, with its stride in the two operands and the result.
struct Axis {
  Role role;
  int64_t size = 1;
  std::array<int64_t, 3> strides = {};
};

/// How an operand or the result is reached: through these views, going away from the dot.
struct Path {
  Ops views;
  bool copied = false;
};
using Paths = std::array<const Path*, 3>;

Dims MatrixOrder(const DotOperand& operand) {
  Dims order = operand.batch;
  for (const Dims* group : {&operand.free, &operand.contracting})
    order.insert(order.end(), group->begin(), group->end());
  return order;
}

// Reading a part in place must not force a kernel to store a whole array that nothing else needs.
bool IsStoredAnyway(const Instruction& array) {
  if (!IsFusible(array) || IsFold(array) || IsUpdate(array) || array.uses().size() > 1) return true;
  return (IsView(array) || array.opcode() == kDynamicSlice) && IsStoredAnyway(*array.operand(0));
}

std::optional<CounterFunction> StartOf(const Instruction& slice, int dim,
                                       const std::optional<LoopCounter>& counter) {
  const int64_t limit = slice.operand(0)->shape().dim(dim) - slice.shape().dim(dim);
  const Instruction& start = *slice.operand(dim + 1);
  if (const auto fixed = limit == 0 ? 0 : ConstantInteger(start))
    return CounterFunction{std::clamp<int64_t>(*fixed, 0, limit)};
  return counter ? AsCounterFunction(start, *counter, limit) : std::nullopt;
}

bool MayReadThrough(const Instruction& view, const std::optional<LoopCounter>& counter) {
  if (view.opcode() == kDynamicSlice) {
    for (int d = 0; d < view.shape().rank(); ++d) {
      if (!StartOf(view, d, counter)) return false;
    }
  } else if (!IsView(view)) {
    return false;
  }
  return (view.opcode() != kDynamicSlice && view.opcode() != kSlice) ||
         IsStoredAnyway(*view.operand(0));
}

// The longest path comes first. Ending with a reshape gains nothing.
std::vector<Path> PathsAlong(const Ops& views) {
  std::vector<Path> paths;
  for (size_t length = views.size(); length > 0; --length) {
    if (views[length - 1]->opcode() != kReshape)
      paths.push_back({{views.begin(), views.begin() + length}});
  }
  paths.emplace_back();
  return paths;
}

// Whether the view's elements follow each other in its operand.
bool IsContiguous(const Instruction& view) {
  const Dims &part = view.shape().dims(), &whole = view.operand(0)->shape().dims();
  const bool takes_rows = view.opcode() == kDynamicSlice ||
                          (view.opcode() == kSlice && view.attributes().slice[0].stride == 1);
  return view.opcode() == kReshape ||
         (takes_rows && std::equal(part.begin() + 1, part.end(), whole.begin() + 1));
}

// cuBLAS chooses the order of a sum by the strides. Those of a repeated product must therefore not
// depend on what is around it.
std::vector<Path> OperandPaths(Op dot, int operand, const std::optional<LoopCounter>& counter) {
  Ops views;
  for (Op x = dot->operand(operand);
       MayReadThrough(*x, counter) && (!dot->attributes().is_repeated || IsContiguous(*x));
       x = x->operand(0)) {
    views.push_back(x);
  }
  std::vector<Path> paths = PathsAlong(views);
  paths.push_back({.copied = true});
  return paths;
}

/// Finds the stride of each axis in each array, by following a symbolic index along the paths.
class StrideFinder {
 public:
  StrideFinder(const Instruction& dot, const Paths& paths,
               const std::optional<LoopCounter>& counter)
      : dot_(dot), paths_(paths), counter_(counter) {
    const DotOperand lhs(dot, 0), rhs(dot, 1);
    const auto add = [&](Role role, const DotOperand& operand, const Dims& group) {
      for (const int64_t d : group) dims_.push_back({{role, operand.shape.dim(d)}});
    };
    add(kBatch, lhs, lhs.batch);
    add(kLhsFree, lhs, lhs.free);
    add(kRhsFree, rhs, rhs.free);
    add(kContracting, lhs, lhs.contracting);
  }

  /// False if some array is not evenly strided.
  bool Run() {
    Outcome outcome = Outcome::kSplit;
    while (outcome == Outcome::kSplit) outcome = Trace();
    return outcome == Outcome::kStrided;
  }

  std::vector<Axis> axes() const {
    std::vector<Axis> axes;
    for (const std::vector<Axis>& parts : dims_)
      std::ranges::copy_if(parts, std::back_inserter(axes),
                           [](const Axis& a) { return a.size > 1; });
    return axes;
  }
  const CounterFunction& offset(int array) const { return offsets_[array]; }

 private:
  enum class Outcome : uint8_t { kStrided, kSplit, kIrregular };

  Outcome Trace() {
    AtomPool atoms;
    const Affine counter = counter_ ? atoms.Variable(counter_->first, counter_->last()) : 0;
    std::vector<std::pair<size_t, size_t>> parts(atoms.size());  // By variable.
    const size_t first_axis = parts.size();
    Index result, inner;
    for (size_t d = 0; d < dims_.size(); ++d) {
      Affine position;
      for (size_t part = 0; part < dims_[d].size(); ++part) {
        Axis& axis = dims_[d][part];
        axis.strides = {};
        position = position * axis.size + atoms.Variable(0, axis.size - 1);
        if (axis.size > 1) parts.emplace_back(d, part);
      }
      (dims_[d][0].role == kContracting ? inner : result).push_back(position);
    }
    for (int array = 0; array <= kResult; ++array) {
      const Affine address =
          array == kResult
              ? ResultAddress(atoms, result)
              : OperandAddress(atoms, array, MapOperand(atoms, dot_, array, result, inner).index,
                               counter);
      offsets_[array] = {address.constant()};
      for (const auto& [atom, factor] : address.terms()) {
        // An axis that a reshape has made of two is taken apart again.
        const Atom* variable =
            atom->kind == Atom::kVariable ? atom : atom->dividend.terms()[0].atom;
        const auto id = static_cast<size_t>(variable->id);
        if (variable == atom && id < first_axis) {
          offsets_[array].slope = factor;
          continue;
        }
        if (id < first_axis || id >= parts.size()) return Outcome::kIrregular;
        std::vector<Axis>& dim = dims_[parts[id].first];
        const auto axis = dim.begin() + static_cast<int64_t>(parts[id].second);
        if (variable == atom) {
          axis->strides[array] = factor;
          continue;
        }
        if (atom->dividend != Affine::Of(variable) || axis->size % atom->divisor != 0)
          return Outcome::kIrregular;
        const Axis outer = {axis->role, axis->size / atom->divisor};
        axis->size = atom->divisor;
        dim.insert(axis, outer);
        return Outcome::kSplit;
      }
    }
    return Outcome::kStrided;
  }

  Affine OperandAddress(AtomPool& atoms, int operand, Index index, const Affine& counter) const {
    const Instruction* array = dot_.operand(operand);
    if (paths_[operand]->copied) {
      Affine address;
      for (const int64_t d : MatrixOrder(DotOperand(dot_, operand)))
        address = address * array->shape().dim(d) + index[d];
      return address;
    }
    for (const Op view : paths_[operand]->views) {
      Index starts;
      for (int d = 0; view->opcode() == kDynamicSlice && d < view->shape().rank(); ++d) {
        const CounterFunction start = *StartOf(*view, d, counter_);
        starts.push_back(counter * start.slope + start.base);
      }
      index = MapOperand(atoms, *view, 0, index, starts).index;
      array = view->operand(0);
    }
    return atoms.Linearize(index, array->shape().dims());
  }

  Affine ResultAddress(AtomPool& atoms, Index index) const {
    const Instruction* array = &dot_;
    for (const Op view : paths_[kResult]->views) {
      if (view->opcode() == kReshape) {
        index = atoms.Reshape(index, array->shape().dims(), view->shape().dims());
      } else {
        const Index before = std::exchange(index, {});
        for (const int64_t d : view->dimensions()) index.push_back(before[d]);
      }
      array = view;
    }
    return atoms.Linearize(index, array->shape().dims());
  }

  const Instruction& dot_;
  const Paths paths_;
  const std::optional<LoopCounter> counter_;
  /// The dimensions of the result, and then the contracting ones, each in its parts.
  std::vector<std::vector<Axis>> dims_;
  std::array<CounterFunction, 3> offsets_;
};

/// The axes of one role, with those taken as one that every array allows.
std::vector<Axis> Joined(std::vector<Axis> axes, Role role) {
  std::erase_if(axes, [&](const Axis& axis) { return axis.role != role; });
  std::ranges::sort(axes, {}, &Axis::strides);
  std::vector<Axis> joined;
  for (const Axis& outer : axes) {
    const auto inner = std::ranges::find_if(joined, [&](const Axis& axis) {
      return std::ranges::equal(axis.strides, outer.strides,
                                [&](int64_t a, int64_t b) { return a * axis.size == b; });
    });
    if (inner == joined.end()) {
      joined.push_back(outer);
    } else {
      inner->size *= outer.size;
    }
  }
  return joined;
}

/// Fills in how `array` lies, if its rows or else its columns are contiguous and apart.
bool Orient(const Axis& down, const Axis& across, int array, bool prefer_columns,
            StridedGemm::Matrices& matrices) {
  for (const bool transposed : {prefer_columns, !prefer_columns}) {
    const Axis &inner = transposed ? down : across, &outer = transposed ? across : down;
    matrices.transposed = transposed;
    matrices.leading = outer.size == 1 ? inner.size : outer.strides[array];
    if ((inner.size == 1 || inner.strides[array] == 1) && matrices.leading >= inner.size)
      return true;
  }
  return false;
}

// Tensor cores need aligned matrices, and cuBLAS cannot see the addresses in a table.
bool IsAligned(const StridedGemm& gemm, const StridedGemm::Matrices& matrices, ElementType type) {
  const auto aligned = [&](int64_t elements) {
    return elements * HostByteWidth(type) % kVectorAlignment == 0;
  };
  return aligned(matrices.offset.base) && aligned(matrices.offset.slope) &&
         (gemm.batch.size() < 2 || std::ranges::all_of(matrices.batch_strides, aligned));
}

// cuBLAS multiplies bytes only along rows of whole words.
bool SuitsBytes(const StridedGemm& gemm) {
  const auto whole = [](int64_t elements) { return elements % 4 == 0; };
  return !gemm.matrices[0].transposed && gemm.matrices[1].transposed && whole(gemm.columns) &&
         whole(gemm.depth) &&
         std::ranges::all_of(gemm.matrices, [&](const StridedGemm::Matrices& m) {
           return whole(m.leading) && std::ranges::all_of(m.batch_strides, whole);
         });
}

std::optional<StridedGemm> GemmOf(const Instruction& dot, const StrideFinder& finder, int first) {
  const std::vector<Axis> axes = finder.axes();
  std::vector<Axis> batch = Joined(axes, kBatch);
  std::array<Axis, 3> single = {};
  const Role roles[] = {first == 0 ? kLhsFree : kRhsFree, first == 0 ? kRhsFree : kLhsFree,
                        kContracting};
  for (size_t i = 0; i < single.size(); ++i) {
    std::vector<Axis> joined = Joined(axes, roles[i]);
    if (joined.empty()) continue;
    // A long axis makes matrices by itself, and the others that do not join it become batches.
    const auto longest = std::ranges::max_element(joined, {}, &Axis::size);
    single[i] = *longest;
    joined.erase(longest);
    if (!joined.empty() && (roles[i] == kContracting || single[i].size < kLongAxis))
      return std::nullopt;
    batch.insert(batch.end(), joined.begin(), joined.end());
  }
  const auto& [rows, columns, depth] = single;
  StridedGemm gemm = {rows.size, columns.size, depth.size};
  auto& [a, b, c] = gemm.matrices;
  const bool bytes = dot.operand(0)->shape().type() == ElementType::kS8;
  if (!Orient(rows, depth, first, false, a) || !Orient(depth, columns, 1 - first, bytes, b) ||
      !Orient(rows, columns, kResult, false, c) || c.transposed) {
    return std::nullopt;
  }
  for (const Axis& axis : batch) gemm.batch.push_back(axis.size);
  const int arrays[] = {first, 1 - first, kResult};
  for (size_t i = 0; i < gemm.matrices.size(); ++i) {
    StridedGemm::Matrices& matrices = gemm.matrices[i];
    matrices.offset = finder.offset(arrays[i]);
    for (const Axis& axis : batch) matrices.batch_strides.push_back(axis.strides[arrays[i]]);
    const ElementType type = (arrays[i] == kResult ? dot : *dot.operand(0)).shape().type();
    if (std::ranges::any_of(matrices.batch_strides, [](int64_t stride) { return stride < 0; }) ||
        !IsAligned(gemm, matrices, type)) {
      return std::nullopt;
    }
  }
  return !bytes || SuitsBytes(gemm) ? std::optional(gemm) : std::nullopt;
}

std::optional<GemmForm> FormAlong(Op dot, const Paths& paths,
                                  const std::optional<LoopCounter>& counter) {
  StrideFinder finder(*dot, paths, counter);
  if (!finder.Run()) return std::nullopt;
  for (const int first : {0, 1}) {
    const std::optional<StridedGemm> gemm = GemmOf(*dot, finder, first);
    if (!gemm) continue;
    GemmForm form = {*gemm, first};
    for (const int i : {0, 1}) {
      const Ops& views = paths[i]->views;
      if (!paths[i]->copied)
        form.sources[i] = views.empty() ? dot->operand(i) : views.back()->operand(0);
    }
    form.result = paths[kResult]->views.empty() ? dot : paths[kResult]->views.back();
    return form;
  }
  return std::nullopt;
}

}  // namespace

DotOperand::DotOperand(const Instruction& dot, int operand) : shape(dot.operand(operand)->shape()) {
  const hlo::DotDims& dims = dot.attributes().dot;
  batch = operand == 0 ? dims.lhs_batch : dims.rhs_batch;
  contracting = operand == 0 ? dims.lhs_contracting : dims.rhs_contracting;
  for (int d = 0; d < shape.rank(); ++d) {
    if (std::ranges::count(batch, d) + std::ranges::count(contracting, d) == 0) free.push_back(d);
  }
}

int64_t DotOperand::Size(const Dims& group) const {
  int64_t size = 1;
  for (const int64_t d : group) size *= shape.dim(d);
  return size;
}

Op AsMatrices(const Instruction& dot, int operand) {
  const DotOperand roles(dot, operand);
  return Reshape(Transpose(dot.operand(operand), MatrixOrder(roles)),
                 {roles.Size(roles.batch), roles.Size(roles.free), roles.Size(roles.contracting)});
}

Ops ViewsAfter(Op x) {
  Ops views;
  while (x->uses().size() == 1 && !x->is_root()) {
    x = x->uses()[0].user;
    if (x->opcode() != kTranspose && x->opcode() != kReshape) break;
    views.push_back(x);
  }
  return views;
}

std::optional<GemmForm> FindGemmForm(Op dot, const std::optional<LoopCounter>& counter) {
  const int larger =
      dot->operand(1)->shape().element_count() > dot->operand(0)->shape().element_count() ? 1 : 0;
  const std::vector<Path> smaller_paths = OperandPaths(dot, 1 - larger, counter);
  const std::vector<Path> result_paths =
      PathsAlong(dot->attributes().is_repeated ? Ops() : ViewsAfter(dot));
  for (const Path& large : OperandPaths(dot, larger, counter)) {
    for (const Path& small : smaller_paths) {
      for (const Path& result : result_paths) {
        Paths paths = {&large, &small, &result};
        std::swap(paths[0], paths[larger]);
        if (auto form = FormAlong(dot, paths, counter)) return form;
      }
    }
  }
  return std::nullopt;
}

}  // namespace chorus::compile
