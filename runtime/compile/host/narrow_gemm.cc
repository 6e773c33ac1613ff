#include "chorus/runtime/compile/host/narrow_gemm.h"

#include <algorithm>
#include <utility>

#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {
namespace {

// Columns go in groups of this many. The last group repeats its last column.
constexpr int kGroup = 4;
constexpr int64_t kMinRows = 16, kMaxDepth = 1 << 15, kBlockRows = 32, kRowsPerPart = 256;
// This many steps in depth are summed apart from the others, which bounds the error.
constexpr size_t kBlockSteps = 256;
constexpr double kCyclesPerThread = 4000;

int64_t Groups(const Contraction& shape) { return (Size(shape.columns) + kGroup - 1) / kGroup; }

// In multiplications of vectors, of which Gemm takes one for each step in depth.
int64_t CostPerRow(const Contraction& shape, int64_t lanes) {
  constexpr int64_t kAddingLanes = 16;
  const int64_t run = shape.depth.back().size;
  return Groups(shape) *
         (Size(shape.depth) / run * (run / lanes * kGroup + run % lanes * 2) + kAddingLanes);
}

// Leaves the total of x[i] in element i of the first vectors.
template <class Vector, size_t kCount, size_t... kLane>
void AddLanes(Vector (&x)[kCount], std::index_sequence<kLane...> /*lanes*/) {
  CHORUS_UNROLLED for (int round = 1; round <= __builtin_ctz(sizeof...(kLane)); ++round) {
    const size_t left = kCount >> round;
    CHORUS_UNROLLED for (size_t i = 0; i < left; ++i) {
      x[i] = __builtin_shufflevector(x[2 * i], x[2 * i + 1], (2 * kLane)...) +
             __builtin_shufflevector(x[2 * i], x[2 * i + 1], (2 * kLane + 1)...);
    }
  }
}

// Adds to the kGroup results of each row, and gives the end of what it read of `b`.
template <class V, int kRows, class T>
const T* MultiplyVectors(const T* const (&a)[kRows], const T* b, std::span<const int64_t> offsets,
                         T (&results)[kRows * kGroup]) {
  typename V::Vector sums[kRows * kGroup] = {};
  for (const int64_t offset : offsets) {
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) {
      const typename V::Vector x = V::At(a[r] + offset);
      CHORUS_UNROLLED for (int j = 0; j < kGroup; ++j) {
        sums[r * kGroup + j] += x * V::At(b + j * V::kLanes);
      }
    }
    b += kGroup * V::kLanes;
  }
  AddLanes(sums, std::make_index_sequence<V::kLanes>());
  CHORUS_UNROLLED for (int i = 0; i < kRows * kGroup; i += V::kLanes) {
    V::At(results + i) += sums[i / V::kLanes];
  }
  return b;
}

// The same for the steps in depth that fill no vector.
template <int kRows, class T>
const T* MultiplySingles(const T* const (&a)[kRows], const T* b, std::span<const int64_t> offsets,
                         T (&results)[kRows * kGroup]) {
  using Group = VectorOf<T, kGroup * sizeof(T)>;
  typename Group::Vector sums[kRows] = {};
  for (const int64_t offset : offsets) {
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) sums[r] += a[r][offset] * Group::At(b);
    b += kGroup;
  }
  CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) Group::At(results + r * kGroup) += sums[r];
  return b;
}

std::span<const int64_t> Block(const std::vector<int64_t>& offsets, size_t first) {
  return std::span(offsets).subspan(first, std::min(kBlockSteps, offsets.size() - first));
}

}  // namespace

bool NarrowGemm::Suits(Contraction contraction, const Processor& processor) {
  MergeNeighbours(contraction.depth);
  const int64_t depth = Size(contraction.depth);
  return !contraction.pairs && contraction.depth.back().a == 1 &&
         Size(contraction.rows) >= kMinRows && depth <= kMaxDepth &&
         CostPerRow(contraction, processor.vector_bytes / contraction.element_bytes) <
             depth * 3 / 4;
}

NarrowGemm::NarrowGemm(Contraction contraction, const Processor& processor, int max_threads)
    : shape_(std::move(contraction)), vector_bytes_(processor.vector_bytes) {
  for (Axes* axes : {&shape_.batch, &shape_.rows, &shape_.depth}) MergeNeighbours(*axes);
  const int64_t lanes = vector_bytes_ / shape_.element_bytes, run = shape_.depth.back().size;
  const int64_t columns = Size(shape_.columns), rows = Size(shape_.rows);
  std::vector<int64_t> b_vectors, b_singles;
  for (int64_t k = 0, depth = Size(shape_.depth); k < depth; ++k) {
    const bool single = k % run >= run / lanes * lanes;
    (single ? b_singles : b_vectors).push_back(OffsetOf(shape_.depth, &Axis::b, k));
    if (single || k % run % lanes == 0)
      (single ? singles_ : vectors_).push_back(OffsetOf(shape_.depth, &Axis::a, k));
  }
  const auto pack = [&](int64_t group, const std::vector<int64_t>& depths, int64_t together) {
    for (int64_t k = 0; k < std::ssize(depths); k += together) {
      for (int64_t j = group * kGroup; j < (group + 1) * kGroup; ++j) {
        const int64_t column = OffsetOf(shape_.columns, &Axis::b, std::min(j, columns - 1));
        for (int64_t i = k; i < k + together; ++i) sources_.push_back(depths[i] + column);
      }
    }
  };
  for (int64_t group = 0; group < Groups(shape_); ++group) {
    pack(group, b_vectors, lanes);
    pack(group, b_singles, 1);
  }
  for (int64_t j = 0; j < columns; ++j) c_columns_.push_back(OffsetOf(shape_.columns, &Axis::c, j));
  thread_scratch_ = (std::ssize(sources_) * shape_.element_bytes + 63) / 64 * 64;

  const int64_t batches = Size(shape_.batch);
  cycles_ = static_cast<double>(batches) *
            static_cast<double>(100 + std::ssize(sources_) + rows * CostPerRow(shape_, lanes));
  const auto most =
      static_cast<int>(std::clamp<double>(cycles_ / kCyclesPerThread, 1, max_threads));
  const int parts = most == 1 ? 1 : 4 * most;
  batch_parts_ = static_cast<int>(std::min<int64_t>(batches, parts));
  // Each part packs `b` for itself.
  row_parts_ = static_cast<int>(
      std::clamp<int64_t>(std::max(rows / kRowsPerPart, std::min<int64_t>(most, rows / kMinRows)),
                          1, parts / batch_parts_));
  threads_ = std::min(most, batch_parts_ * row_parts_);
}

template <class T>
void NarrowGemm::Pack(const T* b, T* packed) const {
  for (const int64_t source : sources_) *packed++ = b[source];
}

template <class V, class T>
void NarrowGemm::MultiplyRows(const T* a, const T* packed, T* c, int64_t first, int64_t end) const {
  constexpr int kRows = sizeof(typename V::Vector) == 64 ? 4 : 2;
  const int64_t columns = std::ssize(c_columns_);
  for (; first < end; first += kBlockRows) {
    const int64_t count = std::min(kBlockRows, end - first);
    int64_t a_rows[kBlockRows], c_rows[kBlockRows];
    FillOffsets(shape_.rows, &Axis::a, first, count, a_rows);
    FillOffsets(shape_.rows, &Axis::c, first, count, c_rows);
    for (int64_t row = 0; row < count; row += kRows) {
      const T* rows[kRows];
      for (int r = 0; r < kRows; ++r) rows[r] = a + a_rows[std::min(row + r, count - 1)];
      const T* b = packed;
      for (int64_t column = 0; column < columns; column += kGroup) {
        T results[kRows * kGroup] = {};
        for (size_t k = 0; k < vectors_.size(); k += kBlockSteps) {
          b = MultiplyVectors<V, kRows>(rows, b, Block(vectors_, k), results);
        }
        for (size_t k = 0; k < singles_.size(); k += kBlockSteps) {
          b = MultiplySingles<kRows>(rows, b, Block(singles_, k), results);
        }
        for (int64_t r = 0; r < std::min<int64_t>(kRows, count - row); ++r) {
          for (int64_t j = 0; j < std::min<int64_t>(kGroup, columns - column); ++j)
            c[c_rows[row + r] + c_columns_[column + j]] = results[r * kGroup + j];
        }
      }
    }
  }
}

template <class T>
void NarrowGemm::RunAs(const ContractionOperands& operands) const {
  const int64_t batches = Size(shape_.batch), rows = Size(shape_.rows);
  RunParts(threads_, batch_parts_ * row_parts_, [&](int part, int thread) {
    T* const packed = reinterpret_cast<T*>(operands.scratch + thread * thread_scratch_);
    const int batch_part = part / row_parts_, row_part = part % row_parts_;
    for (int64_t batch = batches * batch_part / batch_parts_;
         batch < batches * (batch_part + 1) / batch_parts_; ++batch) {
      const auto start = [&](int64_t Axis::* array) {
        return OffsetOf(shape_.batch, array, batch);
      };
      Pack(static_cast<const T*>(operands.b) + shape_.b_offset + start(&Axis::b), packed);
      WithVectors<T>(vector_bytes_, [&]<class V>(V) {
        MultiplyRows<V>(static_cast<const T*>(operands.a) + shape_.a_offset + start(&Axis::a),
                        packed, static_cast<T*>(operands.c) + start(&Axis::c),
                        rows * row_part / row_parts_, rows * (row_part + 1) / row_parts_);
      });
    }
  });
}

void NarrowGemm::Run(const ContractionOperands& operands) const {
  shape_.element_bytes == 4 ? RunAs<float>(operands) : RunAs<double>(operands);
}

}  // namespace chorus::compile
