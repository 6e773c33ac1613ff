#include "chorus/runtime/compile/host/padding_repair.h"

#include <algorithm>
#include <cmath>

#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {
namespace {

constexpr int64_t kBlockDepth = 256;

// Zero times a number is zero, unless that number is not finite.
template <class T>
bool AllFinite(const T* values, int64_t count) {
  using V = VectorOf<T, 16>;
  constexpr int kChains = 8;
  typename V::Vector sums[kChains] = {};
  int64_t i = 0;
  for (; i + kChains * V::kLanes <= count; i += kChains * V::kLanes) {
    CHORUS_UNROLLED for (int k = 0; k < kChains; ++k) sums[k] +=
        V::At(values + i + k * V::kLanes) * 0;
  }
  T sum = 0;
  for (int k = 0; k < kChains; ++k) sum += V::Sum(sums[k]);
  for (; i < count; ++i) sum += values[i] * 0;
  return sum == 0;
}

}  // namespace

PaddingRepair::PaddingRepair(Contraction contraction, bool input_is_a, const Shape& input,
                             std::vector<hlo::PaddingDim> padding, int64_t weights)
    : shape_(std::move(contraction)),
      input_is_a_(input_is_a),
      dims_(input.dims()),
      padding_(std::move(padding)),
      weights_(weights) {
  for (const Axes* axes : {&shape_.batch, &shape_.rows, &shape_.columns}) {
    results_.insert(results_.end(), axes->begin(), axes->end());
  }
  MergeNeighbours(results_);
  MergeNeighbours(shape_.depth);
}

bool PaddingRepair::IsPadding(int64_t offset) const {
  for (size_t d = dims_.size(); d-- > 0; offset /= dims_[d]) {
    const auto [low, high, interior] = padding_[d];
    const int64_t x = offset % dims_[d];
    if (x < low || x >= dims_[d] - high || (x - low) % (interior + 1) != 0) return true;
  }
  return false;
}

template <class T>
T PaddingRepair::SumWithoutPadding(const T* a, int64_t a_start, const T* b, int64_t b_start) const {
  const int64_t depth = Size(shape_.depth);
  double total = 0;
  for (int64_t first = 0; first < depth && !std::isnan(total); first += kBlockDepth) {
    const int64_t count = std::min(kBlockDepth, depth - first);
    int64_t a_offsets[kBlockDepth], b_offsets[kBlockDepth];
    FillOffsets(shape_.depth, &Axis::a, first, count, a_offsets);
    FillOffsets(shape_.depth, &Axis::b, first, count, b_offsets);
    double sum = 0;
    for (int64_t k = 0; k < count; ++k) {
      const int64_t i = a_start + a_offsets[k], j = b_start + b_offsets[k];
      const double product = static_cast<double>(a[i]) * b[j];
      if (!std::isnan(product) || !IsPadding(input_is_a_ ? i : j)) sum += product;
    }
    total += sum;
  }
  return static_cast<T>(total);
}

template <class T>
void PaddingRepair::RunAs(const T* a, const T* b, T* c) const {
  const int64_t count = Size(results_);
  if ((count < weights_ && AllFinite(c, count)) || AllFinite(input_is_a_ ? b : a, weights_)) return;
  for (int64_t i = 0; i < count; ++i) {
    T& result = c[OffsetOf(results_, &Axis::c, i)];
    if (!std::isnan(result)) continue;
    result = SumWithoutPadding(a, shape_.a_offset + OffsetOf(results_, &Axis::a, i), b,
                               shape_.b_offset + OffsetOf(results_, &Axis::b, i));
  }
}

void PaddingRepair::Run(const ContractionOperands& x) const {
  if (shape_.element_bytes == 4) {
    RunAs(static_cast<const float*>(x.a), static_cast<const float*>(x.b), static_cast<float*>(x.c));
  } else {
    RunAs(static_cast<const double*>(x.a), static_cast<const double*>(x.b),
          static_cast<double*>(x.c));
  }
}

}  // namespace chorus::compile
