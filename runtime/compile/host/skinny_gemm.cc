#include "chorus/runtime/compile/host/skinny_gemm.h"

#include <algorithm>
#include <cstring>

#include "chorus/runtime/compile/host/team.h"
#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {
namespace {

// The prefetches run this far ahead of the unit in use, and an idle thread goes on further.
constexpr int64_t kAheadBytes = 10 << 10, kIdleBytes = 256 << 10;
constexpr int64_t kMaxUnitBytes = 128 << 10, kBytesPerPart = 64 << 10, kMaxPartsPerThread = 16;
// No sum takes more units than this one after another, which bounds its error.
constexpr int64_t kMaxUnitsPerSum = 256;
// Sums are cleared and added up, which costs little beside this many steps for each of their rows.
constexpr int64_t kDepthPerSum = 96;
constexpr int64_t kMaxSumsBytes = 256 << 10, kElementsPerThread = 32 << 10;
constexpr double kCyclesPerThread = 2500, kBytesPerCycle = 12;

}  // namespace

SkinnyTiling::SkinnyTiling(const Contraction& shape, const Processor& processor)
    : along_depth(shape.b_along_depth),
      lanes(processor.vector_bytes / shape.element_bytes * (shape.pairs ? 2 : 1)) {
  constexpr int64_t kMaxGroupRows = 6;
  const int64_t rows = Size(shape.rows), columns = Size(shape.columns), depth = Size(shape.depth);
  groups = CeilDivide(rows, kMaxGroupRows);
  group_rows = CeilDivide(rows, groups);
  width = processor.vector_bytes == 64 || rows <= 2 ? 4 : 2;
  if (along_depth) {
    units = CeilDivide(columns, width);
  } else {
    width = static_cast<int>(std::min<int64_t>(width, CeilDivide(columns, lanes)));
    panels = CeilDivide(columns, int64_t{width} * lanes);
    unit_depth = panels == 1 ? 32 : rows > 4 ? 16 : 8;
    units = CeilDivide(depth, unit_depth);
  }
  Axes stored = along_depth ? shape.columns : shape.depth;
  for (const Axis& axis : along_depth ? shape.depth : shape.columns) stored.push_back(axis);
  const int64_t bytes = (along_depth ? width * depth : unit_depth * columns) * shape.b_bits / 8;
  if (SingleStride(stored, &Axis::b) == 1 && bytes <= kMaxUnitBytes) unit_bytes = bytes;
  // The processor's own prefetcher does as well on long rows, unless there is much to compute.
  const bool has_long_rows = !along_depth && bytes >= unit_depth * kPageBytes / 2;
  prefetches = unit_bytes > 0 && !(has_long_rows && rows == 1 && shape.b_bits >= 32);
}

SkinnyGemm::SkinnyGemm(Contraction contraction, const Processor& processor, int max_threads)
    : shape_(std::move(contraction)),
      tiling_(shape_, processor),
      vector_bytes_(processor.vector_bytes),
      batches_(Size(shape_.batch)) {
  MergeNeighbours(shape_.columns);
  const int64_t rows = Size(shape_.rows), depth = Size(shape_.depth);
  const int64_t weights = batches_ * Size(shape_.columns) * depth;
  const int64_t bytes = weights * std::max(shape_.b_bits, 8) / 8;
  cycles_ = 100 + std::max(static_cast<double>(bytes) / kBytesPerCycle,
                           static_cast<double>(weights * (rows + 2)) / (2 * tiling_.lanes));
  threads_ = static_cast<int>(std::clamp<double>(cycles_ / kCyclesPerThread, 1, max_threads));
  const int64_t wanted =
      threads_ == 1
          ? 1
          : threads_ * std::clamp<int64_t>(bytes / threads_ / kBytesPerPart, 1, kMaxPartsPerThread);
  if (tiling_.along_depth) {
    unit_parts_ = std::min(wanted, batches_ * tiling_.units);
  } else {
    int64_t per_batch = std::min(CeilDivide(wanted, batches_), depth / (kDepthPerSum * rows));
    if (batches_ % threads_ != 0 && batches_ < 4 * int64_t{threads_})
      per_batch = std::max<int64_t>(per_batch / threads_, 1) * threads_;
    per_batch = std::clamp(per_batch, CeilDivide(tiling_.units, kMaxUnitsPerSum), tiling_.units);
    unit_parts_ = batches_ * per_batch;
    if (tiling_.unit_bytes == 0) {
      panel_parts_ = std::min(tiling_.panels, CeilDivide(sums_bytes(), kMaxSumsBytes));
    }
  }
  threads_ = static_cast<int>(std::min<int64_t>(threads_, unit_parts_ * panel_parts_));
}

int64_t SkinnyGemm::sums_bytes() const {
  return tiling_.groups * tiling_.group_rows * tiling_.padded_columns() * shape_.element_bytes;
}

int64_t SkinnyGemm::scratch_bytes() const {
  return tiling_.along_depth ? 0 : unit_parts_ * sums_bytes();
}

int64_t SkinnyGemm::FirstUnit(int64_t part) const {
  return batches_ * tiling_.units * part / unit_parts_;
}

uintptr_t SkinnyGemm::OffsetOfUnit(int64_t unit) const {
  const int64_t batch = shape_.b_offset + OffsetOf(shape_.batch, &Axis::b, unit / tiling_.units);
  return batch * shape_.b_bits / 8 + unit % tiling_.units * tiling_.unit_bytes;
}

Stripes SkinnyGemm::FirstRead(int thread) const {
  const int64_t first = FirstUnit(unit_parts_ * thread / threads_),
                end = FirstUnit(unit_parts_ * (thread + 1) / threads_);
  return {OffsetOfUnit(first), std::min((end - first) * tiling_.unit_bytes, kIdleBytes)};
}

void SkinnyGemm::RunPart(const ContractionOperands& operands, int part, int thread) const {
  const int64_t unit_part = part / panel_parts_, panel_part = part % panel_parts_;
  const int64_t first_panel = tiling_.panels * panel_part / panel_parts_,
                end_panel = tiling_.panels * (panel_part + 1) / panel_parts_;
  std::byte* sums = static_cast<std::byte*>(operands.c);
  if (!tiling_.along_depth) {
    sums = operands.scratch + unit_part * sums_bytes();
    const int64_t panel_bytes = int64_t{tiling_.width} * vector_bytes_;
    for (int64_t row = 0; row < tiling_.groups * tiling_.group_rows; ++row) {
      std::memset(
          sums + row * tiling_.padded_columns() * shape_.element_bytes + first_panel * panel_bytes,
          0, (end_panel - first_panel) * panel_bytes);
    }
  }
  // At the end of a thread's share, its prefetches turn to the next step's weights.
  const int64_t end = FirstUnit(unit_part + 1), unit_bytes = tiling_.unit_bytes;
  const int64_t lead = tiling_.prefetches ? CeilDivide(kAheadBytes, unit_bytes) + 1 : 0;
  Stripes next = operands.next.For(thread);
  const bool is_last = next.bytes > 0 && EndsShare(threads_, unit_parts_ * panel_parts_, part);
  for (int64_t at = 0; is_last && at < std::min(next.bytes, kPageLeadBytes); at += kPageBytes)
    Prefetch(next.start + at);
  const int64_t turn = is_last && next.count == 1 ? end - lead : end;
  for (int64_t unit = FirstUnit(unit_part), count = 0; unit < end; unit += count) {
    const int64_t own = unit % tiling_.units;
    count = std::min((unit < turn ? turn : end) - unit, tiling_.units - own);
    const uintptr_t ahead = unit < turn ? reinterpret_cast<uintptr_t>(operands.b) +
                                              OffsetOfUnit(unit) + lead * unit_bytes
                                        : next.start;
    operands.skinny(operands.arrays, unit / tiling_.units, own, own + count, first_panel, end_panel,
                    ahead, sums);
    if (unit >= turn) next.start += count * unit_bytes, next.bytes -= count * unit_bytes;
  }
  if (is_last) PrefetchWhileIdle(next);
}

template <class T>
void SkinnyGemm::AddParts(const ContractionOperands& operands) const {
  const int64_t rows = Size(shape_.rows), columns = Size(shape_.columns);
  const int64_t per_batch = unit_parts_ / batches_, stride = sums_bytes() / sizeof(T);
  const int threads =
      static_cast<int>(std::clamp<int64_t>(unit_parts_ * stride / kElementsPerThread, 1, threads_));
  RunParts(threads, threads, [&](int part, int) {
    for (int64_t line = batches_ * rows * part / threads;
         line < batches_ * rows * (part + 1) / threads; ++line) {
      const int64_t batch = line / rows, row = line % rows;
      T* const sums = reinterpret_cast<T*>(operands.scratch) + batch * per_batch * stride +
                      row * tiling_.padded_columns();
      WithVectors<T>(vector_bytes_, [&]<class V>(V) {
        for (int64_t other = 1; other < per_batch; ++other) {
          for (int64_t j = 0; j < columns; j += V::kLanes)
            V::At(sums + j) += V::At(sums + other * stride + j);
        }
      });
      T* const c = static_cast<T*>(operands.c) + OffsetOf(shape_.batch, &Axis::c, batch) +
                   OffsetOf(shape_.rows, &Axis::c, row);
      const Axis inner = shape_.columns.back();
      for (int64_t j = 0; j < columns; j += inner.size) {
        T* const to = c + OffsetOf(shape_.columns, &Axis::c, j);
        if (inner.c == 1) {
          std::copy_n(sums + j, inner.size, to);
        } else {
          for (int64_t i = 0; i < inner.size; ++i) to[i * inner.c] = sums[j + i];
        }
      }
    }
  });
}

void SkinnyGemm::Run(const ContractionOperands& operands) const {
  // A team takes only so many parts at a time.
  const int64_t parts = unit_parts_ * panel_parts_;
  for (int64_t first = 0; first < parts; first += kMaxParts) {
    RunParts(
        threads_, static_cast<int>(std::min<int64_t>(parts - first, kMaxParts)),
        [&](int part, int thread) { RunPart(operands, static_cast<int>(first) + part, thread); },
        operands.backwards);
  }
  if (tiling_.along_depth) return;
  shape_.element_bytes == 4 ? AddParts<float>(operands) : AddParts<double>(operands);
}

}  // namespace chorus::compile
