#include "chorus/runtime/compile/host/gemm.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <span>

#include "chorus/runtime/compile/host/gemm_tiles.h"
#include "chorus/runtime/compile/host/team.h"

namespace chorus::compile {
namespace {

constexpr int64_t kMaxBlockDepth = 512, kMaxBlockColumns = 512, kBlockRows = 48;
constexpr int64_t kFewRows = 64, kDistantStride = 128, kStreamedDepth = 32, kUnpackedDepth = 128;
constexpr int64_t kMinDepthPart = 512, kMaxPartsPerThread = 8, kCachedRows = 256;
// A part of the depth adds this many blocks to its sums at most, which bounds their error.
constexpr int64_t kMaxDepthBlocks = 128;
// Smaller arrays are not worth prefetching.
constexpr int64_t kCachedBytes = 64 << 10;
constexpr double kCyclesPerThread = 4000, kCyclesPerPart = 25000;

// The size of the parts when `total` is cut evenly into as few as are at most `limit`.
int64_t EvenPart(int64_t total, int64_t limit) {
  return CeilDivide(total, CeilDivide(total, limit));
}

// Orders the depth's axes as `b` is stored, if it then runs along them, which is far faster to
// pack.
void FollowStorage(Contraction& shape) {
  Axes stored = shape.depth;
  std::ranges::stable_sort(stored, std::greater(), &Axis::b);
  if (SingleStride(stored, &Axis::b) != 1) return;
  shape.depth = std::move(stored);
  shape.b_along_depth = true;
}

// How many of the rows that are `left` go next. The last two blocks share what would fill no tile.
int64_t NextRows(int64_t left) {
  return left <= kBlockRows ? left : left < kBlockRows * 3 / 2 ? kBlockRows / 2 : kBlockRows;
}

}  // namespace

// One thread's share of one product.
template <class T>
class Gemm::Worker {
 public:
  using Tiles = GemmTiles<T>;

  Worker(const Gemm& gemm, const ContractionOperands& operands, int thread)
      : gemm_(gemm),
        shape_(gemm.shape_),
        operands_(operands),
        tiles_(Tiles::For(gemm.vector_bytes_, gemm.shape_.pairs)),
        thread_(thread),
        packed_b_(reinterpret_cast<T*>(operands.scratch + thread * gemm.thread_scratch_)),
        packed_a_(packed_b_ + gemm.packed_b_bytes_ / sizeof(T)),
        staged_b_(packed_a_ + gemm.packed_a_bytes_ / sizeof(T)) {}

  void Run(int number) {
    const Part part = gemm_.PartOf(number);
    T* const c = Sums(gemm_, operands_, part.depth_part);
    Block block = {part.batches.first, part.vectors.first, part.depth.first};
    while (block.batch < part.batches.end) {
      a_ = static_cast<const T*>(operands_.a) + shape_.a_offset +
           OffsetOf(shape_.batch, &Axis::a, block.batch);
      c_ = c + OffsetOf(shape_.batch, &Axis::c, block.batch);
      const int64_t vectors = std::min(gemm_.block_vectors_, part.vectors.end - block.vector);
      accumulate_ = block.depth > part.depth.first;
      if (!accumulate_) CutPanels(block.vector, vectors);
      StartBlock(block.batch, block.depth,
                 std::min(gemm_.block_depth_, part.depth.end - block.depth));

      const Block next = After(part, block);
      next_b_.Clear();
      next_b_.Add(next.batch < part.batches.end ? gemm_.StripesOf(part, next).From(operands_.b)
                  : EndsShare(gemm_.threads_, gemm_.parts(), number)
                      ? operands_.next.For(thread_)
                      : gemm_.FirstStripes(number + 1).From(operands_.b));
      const bool finishes = operands_.epilogue != nullptr && gemm_.depth_parts_ == 1 &&
                            next.depth == part.depth.first;
      for (int64_t row = part.rows.first, rows = 0; row < part.rows.end; row += rows) {
        rows = NextRows(part.rows.end - row);
        const int64_t c_row = block.batch * gemm_.rows_ + row;
        ahead_.Clear();
        if (finishes) QueueResidual(c_row, rows, block.vector, vectors);
        QueueRows(row + rows, NextRows(part.rows.end - row - rows));
        ahead_.TakeFrom(next_b_, CeilDivide(part.rows.end - row, kBlockRows));
        MultiplyRows(row, rows);
        if (finishes)
          operands_.epilogue(operands_.epilogue_arrays, c_row, rows, block.vector, vectors);
      }
      block = next;
    }
  }

  static T* Sums(const Gemm& gemm, const ContractionOperands& operands, int depth_part) {
    if (depth_part == 0) return static_cast<T*>(operands.c);
    return reinterpret_cast<T*>(operands.scratch + gemm.threads_ * gemm.thread_scratch_ +
                                (depth_part - 1) * gemm.result_bytes());
  }

 private:
  // The columns that one tile spans.
  struct Panel {
    int64_t first_vector, vectors;
    /// Within the block.
    int64_t first_column, columns;
    /// Whether its columns are neighbours in `c`, and whole vectors too.
    bool contiguous, direct;
    const T* b;
    int64_t b_stride;
  };

  Block After(const Part& part, Block block) const {
    if ((block.depth += gemm_.block_depth_) < part.depth.end) return block;
    if ((block.vector += gemm_.block_vectors_) < part.vectors.end)
      return {block.batch, block.vector, part.depth.first};
    return {block.batch + 1, part.vectors.first, part.depth.first};
  }

  void QueueResidual(int64_t first_row, int64_t rows, int64_t first_vector, int64_t vectors) {
    if (operands_.residual == nullptr || !gemm_.prefetches_c_) return;
    const int64_t stride = gemm_.columns_ * sizeof(T);
    const uintptr_t start = first_row * stride + first_vector * gemm_.vector_bytes_;
    ahead_.Add(
        Stripes{start, vectors * gemm_.vector_bytes_, rows, stride}.From(operands_.residual));
  }

  void QueueRows(int64_t first_row, int64_t rows) {
    if (!gemm_.prefetches_a_ || rows == 0) return;
    int64_t offsets[kBlockRows];
    FillOffsets(shape_.rows, &Axis::a, first_row, rows, offsets);
    const Stripes run = {.bytes = arguments_.depth * shape_.element_bytes};
    for (const int64_t offset : std::span(offsets, rows))
      ahead_.Add(run.From(a_ + offset + a_depths_[0]));
  }

  void CutPanels(int64_t first_vector, int64_t vectors) {
    const int64_t first = first_vector * tiles_.lanes;
    const int64_t columns = std::min(vectors * tiles_.lanes, gemm_.columns_ - first);
    FillOffsets(shape_.columns, &Axis::b, first, columns, b_columns_);
    FillOffsets(shape_.columns, &Axis::c, first, columns, c_columns_);
    panel_count_ = CeilDivide(vectors, tiles_.vectors);
    for (int64_t p = 0, v = 0; p < panel_count_; v += panels_[p++].vectors) {
      Panel& panel = panels_[p];
      panel = {first_vector + v, CeilDivide(vectors - v, panel_count_ - p), v * tiles_.lanes};
      panel.columns = std::min(panel.vectors * tiles_.lanes, columns - panel.first_column);
      const int64_t* offsets = c_columns_ + panel.first_column;
      panel.contiguous = true;
      for (int64_t j = 1; j < panel.columns; ++j) panel.contiguous &= offsets[j] == offsets[0] + j;
      panel.direct = panel.contiguous && panel.columns == panel.vectors * tiles_.lanes;
    }
  }

  void StartBlock(int64_t batch, int64_t first_depth, int64_t depth) {
    arguments_.depth = depth;

    const auto b = [&] {
      return static_cast<const T*>(operands_.b) + shape_.b_offset +
             OffsetOf(shape_.batch, &Axis::b, batch);
    };
    FillOffsets(shape_.depth, &Axis::b, first_depth, gemm_.packs_b_ ? depth : 1, other_depths_);
    for (Panel& panel : std::span(panels_, panel_count_)) {
      T* packed = packed_b_ + panel.first_column * depth;
      panel.b = packed;
      panel.b_stride = panel.vectors * tiles_.lanes;
      if (operands_.produce != nullptr && shape_.b_along_depth) {
        ProduceColumns(batch, first_depth, panel, packed);
      } else if (operands_.produce != nullptr) {
        operands_.produce(operands_.arrays, batch, first_depth, depth, panel.first_vector,
                          panel.vectors, packed);
      } else if (gemm_.packs_b_) {
        tiles_.pack(b(), other_depths_, depth, b_columns_ + panel.first_column, panel.columns,
                    packed, panel.b_stride);
      } else {
        panel.b = b() + other_depths_[0] + b_columns_[panel.first_column];
        panel.b_stride = shape_.depth.back().b;
      }
    }
    FillOffsets(shape_.depth, &Axis::a, first_depth, depth, a_depths_);
    for (int64_t k = 0; gemm_.packs_a_ && k < depth; ++k) other_depths_[k] = k * kBlockRows;
    arguments_.a_offsets = gemm_.packs_a_ ? other_depths_ : a_depths_;
  }

  // The columns are computed along the depth, as they are stored, and then transposed.
  void ProduceColumns(int64_t batch, int64_t first_depth, const Panel& panel, T* packed) {
    const int64_t lanes = tiles_.lanes, depth = arguments_.depth, skipped = first_depth % lanes;
    const int64_t vectors = CeilDivide(skipped + depth, lanes);
    int64_t starts[64 / sizeof(T)];
    for (int64_t j = 0; j < lanes; ++j) starts[j] = j * vectors * lanes + skipped;
    std::iota(other_depths_, other_depths_ + depth, 0);
    for (int64_t j = 0; j < panel.columns; j += lanes) {
      const int64_t count = std::min(lanes, panel.columns - j);
      operands_.produce(operands_.arrays, batch, panel.first_vector * lanes + j, count,
                        first_depth / lanes, vectors, staged_b_);
      tiles_.pack(staged_b_, other_depths_, depth, starts, count, packed + j, panel.b_stride);
    }
  }

  void MultiplyRows(int64_t first_row, int64_t rows) {
    int64_t a_rows[kBlockRows], c_rows[kBlockRows];
    FillOffsets(shape_.rows, &Axis::a, first_row, rows, a_rows);
    FillOffsets(shape_.rows, &Axis::c, first_row, rows, c_rows);
    if (gemm_.packs_a_)
      tiles_.pack(a_, a_depths_, arguments_.depth, a_rows, rows, packed_a_, kBlockRows);
    int64_t tiles_left = CeilDivide(rows, tiles_.rows[panels_[0].vectors]);
    int64_t calls_left = tiles_left * panel_count_;
    for (int64_t row = 0, height = 0; row < rows; row += height) {
      height = CeilDivide(rows - row, tiles_left--);
      for (int r = 0; r < height; ++r) {
        arguments_.a[r] = gemm_.packs_a_ ? packed_a_ + row + r : a_ + a_rows[row + r];
      }
      for (const Panel& panel : std::span(panels_, panel_count_)) {
        arguments_.ahead = ahead_.Take(calls_left--);
        MultiplyTile(panel, c_rows + row, height);
      }
    }
  }

  void MultiplyTile(const Panel& panel, const int64_t* c_rows, int64_t height) {
    const int64_t* c_columns = c_columns_ + panel.first_column;
    arguments_.b = panel.b;
    arguments_.b_stride = panel.b_stride;
    arguments_.accumulate = accumulate_ && panel.direct;
    for (int r = 0; r < height; ++r) {
      arguments_.c[r] = panel.direct ? c_ + c_rows[r] + c_columns[0] : spill_[r];
    }
    tiles_.tiles[height][panel.vectors](arguments_);
    if (panel.direct) return;
    if (panel.contiguous && !accumulate_)
      return tiles_.copy_rows(spill_[0], std::size(spill_[0]), c_ + c_columns[0], c_rows, height,
                              panel.columns);
    for (int r = 0; r < height; ++r) {
      for (int64_t j = 0; j < panel.columns; ++j) {
        T& c = c_[c_rows[r] + c_columns[j]];
        c = accumulate_ ? c + spill_[r][j] : spill_[r][j];
      }
    }
  }

  const Gemm& gemm_;
  const Contraction& shape_;
  const ContractionOperands& operands_;
  const Tiles& tiles_;
  const int thread_;
  T *const packed_b_, *const packed_a_, *const staged_b_;
  const T* a_ = nullptr;
  T* c_ = nullptr;
  bool accumulate_ = false;
  int64_t panel_count_ = 0;
  // These are written before they are read; clearing them would cost more than a small product.
  typename Tiles::Arguments arguments_;
  // The next block of `b`, and what the tiles of the present rows prefetch.
  PrefetchQueue next_b_, ahead_;
  Panel panels_[kMaxBlockColumns / 4];
  int64_t a_depths_[kMaxBlockDepth], other_depths_[kMaxBlockDepth];
  int64_t b_columns_[kMaxBlockColumns], c_columns_[kMaxBlockColumns];
  alignas(64) T spill_[Tiles::kMaxRows][Tiles::kMaxVectors * 64 / sizeof(T)];
};

Gemm::Gemm(Contraction contraction, const Processor& processor, int max_threads, bool produced)
    : shape_(std::move(contraction)),
      vector_bytes_(processor.vector_bytes),
      batches_(Size(shape_.batch)),
      rows_(Size(shape_.rows)),
      columns_(Size(shape_.columns)),
      depth_(Size(shape_.depth)) {
  if (!produced) FollowStorage(shape_);
  for (Axes* axes : {&shape_.batch, &shape_.rows, &shape_.columns, &shape_.depth})
    MergeNeighbours(*axes);
  const int64_t lanes = vector_bytes_ / shape_.element_bytes,
                tile_vectors = TileVectors(vector_bytes_);
  vectors_ = CeilDivide(columns_, lanes);
  Divide(max_threads);

  // Copying `b` pays once enough rows use it. Copying `a` pays if each step in depth would
  // otherwise use a small part of a distant cache line.
  const int64_t own_vectors = CeilDivide(vectors_, column_parts_),
                own_rows = CeilDivide(rows_, row_parts_);
  const bool in_order = !produced && shape_.columns.size() == 1 && shape_.columns[0].b == 1 &&
                        SingleStride(shape_.depth, &Axis::b) != 0 && columns_ % lanes == 0;
  packs_b_ =
      !in_order || (own_rows > kFewRows && std::abs(shape_.depth.back().b) > tile_vectors * lanes);
  packs_a_ = shape_.rows.back().a == 1 && shape_.rows.back().size >= lanes &&
             std::abs(shape_.depth.back().a) >= kDistantStride && own_vectors >= tile_vectors;

  // One tile of rows uses `b` once, so a block may as well stay in the first cache, and be shaped
  // to read along memory.
  const bool one_tile = own_rows <= GemmTiles<float>::kMaxRows;
  const int64_t block_bytes = one_tile ? 32 << 10 : processor.level2_bytes / 4;
  const bool streams_rows = one_tile && own_vectors > tile_vectors && !shape_.b_along_depth;
  int64_t most_depth = streams_rows ? kStreamedDepth
                       : packs_a_   ? kMaxBlockDepth / 2
                                    : kMaxBlockDepth;
  // Lines that are a large power of two apart compete for a few sets of the cache.
  if (const int64_t stride = std::abs(shape_.depth.back().b);
      !packs_b_ && stride > tile_vectors * lanes) {
    const int64_t fit = processor.level2_bytes / shape_.element_bytes / (stride & -stride);
    most_depth = std::min(most_depth, std::clamp(fit, kStreamedDepth, kUnpackedDepth));
  }
  block_depth_ = EvenPart(CeilDivide(depth_, depth_parts_), most_depth);
  const int64_t most_vectors =
      std::clamp(block_bytes / (block_depth_ * vector_bytes_ * tile_vectors), int64_t{1},
                 kMaxBlockColumns / (lanes * tile_vectors)) *
      tile_vectors;
  block_vectors_ = std::min(
      own_vectors, CeilDivide(EvenPart(own_vectors, most_vectors), tile_vectors) * tile_vectors);
  packed_b_bytes_ = packs_b_ ? block_depth_ * block_vectors_ * vector_bytes_ : 0;
  packed_a_bytes_ = packs_a_ ? block_depth_ * kBlockRows * shape_.element_bytes : 0;
  const int64_t staged_bytes =
      produced && shape_.b_along_depth ? (block_depth_ + 2 * lanes) * vector_bytes_ : 0;
  thread_scratch_ = CeilDivide(packed_b_bytes_ + packed_a_bytes_ + staged_bytes, 64) * 64;
  Subdivide();
  depth_parts_ *= static_cast<int>(
      std::min(CeilDivide(CeilDivide(depth_, depth_parts_), block_depth_ * kMaxDepthBlocks),
               std::max<int64_t>(kMaxParts / parts(), 1)));

  const int64_t cached = processor.level2_bytes * threads_ / 2;
  prefetches_a_ = shape_.depth.size() == 1 && shape_.depth[0].a == 1 &&
                  batches_ * rows_ * depth_ * shape_.element_bytes > cached;
  prefetches_c_ = result_bytes() > cached;
  if (batches_ * depth_ * columns_ * shape_.b_bits / 8 > kCachedBytes) {
    depth_stride_ = SingleStride(shape_.depth, &Axis::b);
    column_stride_ = SingleStride(shape_.columns, &Axis::b);
  }
}

Gemm::Part Gemm::PartOf(int number) const {
  const auto share = [&](int64_t total, int parts) {
    const int64_t part = number % parts;
    number /= parts;
    return Range{total * part / parts, total * (part + 1) / parts};
  };
  Part part = {share(rows_, row_parts_), share(vectors_, column_parts_),
               share(batches_, batch_parts_)};
  part.depth_part = number;
  part.depth = share(depth_, depth_parts_);
  return part;
}

Stripes Gemm::StripesOf(const Part& part, const Block& block) const {
  if (std::min(depth_stride_, column_stride_) != 1) return {};
  const int64_t lanes = vector_bytes_ / shape_.element_bytes, column = block.vector * lanes;
  const int64_t columns = std::min(block_vectors_, part.vectors.end - block.vector) * lanes;
  const int64_t depth = std::min(block_depth_, part.depth.end - block.depth);
  const auto bytes = [&](int64_t elements) { return elements * shape_.b_bits / 8; };
  const uintptr_t start = bytes(shape_.b_offset + OffsetOf(shape_.batch, &Axis::b, block.batch) +
                                block.depth * depth_stride_ + column * column_stride_);
  if (depth_stride_ == 1) return {start, bytes(depth), columns, bytes(column_stride_)};
  // A step in depth may be two lines of memory.
  const int64_t lines = shape_.pairs ? 2 : 1;
  return {start, bytes(columns), depth * lines, bytes(depth_stride_) / lines};
}

Stripes Gemm::FirstStripes(int part) const {
  const Part its = PartOf(part);
  return StripesOf(its, {its.batches.first, its.vectors.first, its.depth.first});
}

Stripes Gemm::FirstRead(int thread) const { return FirstStripes(parts() * thread / threads_); }

double Gemm::cycles() const {
  return static_cast<double>(batches_) *
         (300 + static_cast<double>(vectors_) * static_cast<double>(depth_) *
                    (static_cast<double>(rows_) / 2 + 2));
}

// Threads that share columns each copy `b`, narrow shares of the columns fill no tile, and shares
// of the depth must be added up.
void Gemm::Divide(int max_threads) {
  const int threads =
      static_cast<int>(std::clamp<double>(cycles() / kCyclesPerThread, 1, max_threads));
  const auto part = [](int64_t total, int parts) {
    return static_cast<double>(CeilDivide(total, parts));
  };
  double best = 0;
  for (int depth = 1; depth <= threads && (depth == 1 || depth_ / depth >= kMinDepthPart);
       ++depth) {
    for (int batch = 1; batch <= std::min<int64_t>(threads / depth, batches_); ++batch) {
      for (int column = 1; column <= std::min<int64_t>(threads / depth / batch, vectors_);
           ++column) {
        const int row =
            static_cast<int>(std::min<int64_t>(threads / depth / batch / column, rows_));
        const double cost = part(batches_, batch) * (part(vectors_, column) + 0.5) *
                                (part(rows_, row) + 12) * part(depth_, depth) +
                            static_cast<double>(result_bytes()) * (depth - 1) * 2;
        if (best != 0 && cost >= best) continue;
        best = cost;
        batch_parts_ = batch, column_parts_ = column, row_parts_ = row, depth_parts_ = depth;
      }
    }
  }
  threads_ = batch_parts_ * column_parts_ * row_parts_ * depth_parts_;
}

// Cuts each thread's share where that repeats little or no copying, so that others can help.
void Gemm::Subdivide() {
  if (threads_ == 1) return;
  int budget = static_cast<int>(
      std::clamp<double>(cycles() / threads_ / kCyclesPerPart, 1, kMaxPartsPerThread));
  const auto cut_evenly = [&](int& parts, int64_t units) {
    int factor = budget;
    while (factor > 1 && units % (int64_t{parts} * factor) != 0) --factor;
    parts *= factor;
    budget /= factor;
  };
  cut_evenly(batch_parts_, batches_);
  if (vectors_ % block_vectors_ == 0) cut_evenly(column_parts_, vectors_ / block_vectors_);
  // Narrower parts read `a` more often, which costs little while that stays in the cache.
  const int64_t rows = rows_ / row_parts_, tile_vectors = TileVectors(vector_bytes_);
  if (rows > GemmTiles<float>::kMaxRows && rows <= kCachedRows && vectors_ % tile_vectors == 0)
    cut_evenly(column_parts_, vectors_ / tile_vectors);
  const int64_t least_rows = kBlockRows * (packs_b_ ? 16 : 2);
  row_parts_ *= static_cast<int>(std::clamp<int64_t>(rows / least_rows, 1, budget));
}

template <class T>
void Gemm::RunAs(const ContractionOperands& operands) const {
  RunParts(threads_, parts(),
           [&](int part, int thread) { Worker<T>(*this, operands, thread).Run(part); });
  for (int distance = 1; distance < depth_parts_; distance *= 2) {
    for (int part = 0; part + distance < depth_parts_; part += 2 * distance) {
      T* const sums = Worker<T>::Sums(*this, operands, part);
      std::transform(sums, sums + result_bytes() / sizeof(T),
                     Worker<T>::Sums(*this, operands, part + distance), sums, std::plus());
    }
  }
  if (operands.epilogue != nullptr && depth_parts_ > 1)
    operands.epilogue(operands.epilogue_arrays, 0, batches_ * rows_, 0, vectors_);
}

void Gemm::Run(const ContractionOperands& operands) const {
  shape_.element_bytes == 4 ? RunAs<float>(operands) : RunAs<double>(operands);
}

}  // namespace chorus::compile
