#include "chorus/runtime/compile/host/gemm_tiles.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <utility>

#include "chorus/runtime/compile/host/prefetch.h"
#include "chorus/runtime/compile/host/vector_widths.h"

namespace chorus::compile {
namespace {

#define CHORUS_INLINE [[gnu::always_inline]] inline

// A tile prefetches after every so many steps.
constexpr int64_t kStepsPerPrefetch = 16;

struct Singles {
  template <class Vector, class T>
  CHORUS_INLINE static void Add(Vector& sum, const T& a, const Vector& b) {
    sum += a * b;
  }
};

#ifdef __x86_64__
struct Pairs {
  template <class Vector>
  [[gnu::target("avx512f,avx512bf16")]] static void Add(Vector& sum, const float& a,
                                                        const Vector& b) {
    sum = _mm512_dpbf16_ps(sum, reinterpret_cast<__m512bh>(_mm512_set1_ps(a)),
                           reinterpret_cast<__m512bh>(b));
  }
};
#endif

template <class T, int kBytes>
struct Simd {
  using Vector = typename VectorOf<T, kBytes>::Vector;
  static constexpr int kLanes = kBytes / sizeof(T), kWidest = TileVectors(kBytes);
  CHORUS_INLINE static Vector* At(T* p) { return reinterpret_cast<Vector*>(p); }
  CHORUS_INLINE static const Vector* At(const T* p) { return reinterpret_cast<const Vector*>(p); }

  template <class Terms, int kRows, int kVectors>
  CHORUS_INLINE static void Tile(const typename GemmTiles<T>::Arguments& x) {
    Vector sums[kRows][kVectors] = {};
    const T* b = x.b;
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) {
      CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) __builtin_prefetch(x.c[r] + v * kLanes, 1);
    }
    const uintptr_t *piece = x.ahead.data(), *const last_piece = piece + x.ahead.size();
    const int64_t rounds = (x.depth + kStepsPerPrefetch - 1) / kStepsPerPrefetch;
    const int64_t per_round = x.ahead.empty() ? 0 : (std::ssize(x.ahead) + rounds - 1) / rounds;
    for (const int64_t *k = x.a_offsets, *const end = k + x.depth; k != end;) {
      for (int64_t left = std::min(per_round, last_piece - piece); left > 0; --left, ++piece) {
        PrefetchQueue::PrefetchPiece(*piece);
      }
      const int64_t* const stop =
          piece == last_piece ? end : k + std::min(kStepsPerPrefetch, end - k);
      for (; k != stop; ++k, b += x.b_stride) {
        Vector row[kVectors];
        CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) row[v] = At(b)[v];
        CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) {
          const T a = x.a[r][*k];
          CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) Terms::Add(sums[r][v], a, row[v]);
        }
      }
    }
    const bool accumulate = x.accumulate;
    CHORUS_UNROLLED for (int r = 0; r < kRows; ++r) {
      Vector* c = At(x.c[r]);
      CHORUS_UNROLLED for (int v = 0; v < kVectors; ++v) {
        c[v] = accumulate ? c[v] + sums[r][v] : sums[r][v];
      }
    }
  }

  // Interleaving the two halves, once for each bit of the size, transposes a square.
  template <size_t... kLane>
  CHORUS_INLINE static void TransposeSquare(const T* from, const int64_t* column_offsets, T* to,
                                            int64_t stride, std::index_sequence<kLane...>) {
    Vector x[kLanes], y[kLanes];
    CHORUS_UNROLLED for (int j = 0; j < kLanes; ++j) x[j] = *At(from + column_offsets[j]);
    CHORUS_UNROLLED for (int round = 0; round < __builtin_ctz(kLanes); ++round) {
      CHORUS_UNROLLED for (int j = 0; j < kLanes / 2; ++j) {
        y[2 * j] =
            __builtin_shufflevector(x[j], x[j + kLanes / 2], (kLane / 2 + kLane % 2 * kLanes)...);
        y[2 * j + 1] = __builtin_shufflevector(x[j], x[j + kLanes / 2],
                                               (kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...);
      }
      CHORUS_UNROLLED for (int j = 0; j < kLanes; ++j) x[j] = y[j];
    }
    CHORUS_UNROLLED for (int k = 0; k < kLanes; ++k) * At(to + k * stride) = x[k];
  }

  CHORUS_INLINE static bool IsRun(const int64_t* offsets, int64_t count) {
    int64_t misses = 0;
    for (int64_t i = 1; i < count; ++i) misses |= offsets[i] - offsets[0] - i;
    return misses == 0;
  }

  // For fewer elements than two of `kChunk`.
  template <int kChunk>
  CHORUS_INLINE static void CopyFew(const T* from, T* to, int64_t count) {
    if (count >= kChunk) {
      std::memcpy(to, from, kChunk * sizeof(T));
      std::memcpy(to + count - kChunk, from + count - kChunk, kChunk * sizeof(T));
    } else if constexpr (kChunk > 1) {
      CopyFew<kChunk / 2>(from, to, count);
    }
  }

  CHORUS_INLINE static void Copy(const T* from, T* to, int64_t count) {
    if (count < kLanes) return CopyFew<kLanes / 2>(from, to, count);
    for (int64_t i = 0; i + kLanes < count; i += kLanes) *At(to + i) = *At(from + i);
    *At(to + count - kLanes) = *At(from + count - kLanes);
  }

  // Up to a vector of columns that are not neighbours.
  CHORUS_INLINE static void PackScattered(const T* from, const int64_t* row_offsets, int64_t rows,
                                          const int64_t* column_offsets, int64_t columns, T* to,
                                          int64_t stride, bool is_run) {
    for (int64_t k = 0; k < rows;) {
      if (columns == kLanes && k + kLanes <= rows && (is_run || IsRun(row_offsets + k, kLanes))) {
        TransposeSquare(from + row_offsets[k], column_offsets, to + k * stride, stride,
                        std::make_index_sequence<kLanes>());
        k += kLanes;
        continue;
      }
      for (int64_t j = 0; j < columns; ++j)
        to[k * stride + j] = from[row_offsets[k] + column_offsets[j]];
      ++k;
    }
  }

  CHORUS_INLINE static void Pack(const T* from, const int64_t* row_offsets, int64_t rows,
                                 const int64_t* column_offsets, int64_t columns, T* to,
                                 int64_t stride) {
    const bool is_run = IsRun(row_offsets, rows);
    for (int64_t j = 0, count = 0; j < columns; j += count) {
      count = 1;
      while (j + count < columns && column_offsets[j + count] == column_offsets[j] + count) ++count;
      if (count > 1) {
        const T* run = from + column_offsets[j];
        if (count == kWidest * kLanes) {
          for (int64_t k = 0; k < rows; ++k) {
            const Vector* row = At(run + row_offsets[k]);
            CHORUS_UNROLLED for (int v = 0; v < kWidest; ++v) At(to + k * stride + j)[v] = row[v];
          }
        } else {
          for (int64_t k = 0; k < rows; ++k) Copy(run + row_offsets[k], to + k * stride + j, count);
        }
        continue;
      }
      // The last columns overlap those before them, to make a whole square.
      if (j + kLanes > columns && columns >= kLanes) j = columns - kLanes;
      count = columns < kLanes ? columns - j : kLanes;
      PackScattered(from, row_offsets, rows, column_offsets + j, count, to + j, stride, is_run);
    }
  }
};

// The same routines under each instruction set, with the tiles that its registers hold.
#define CHORUS_DEFINE_ISA(Name, attributes, bytes, registers, Terms)                             \
  template <class T>                                                                             \
  struct Name {                                                                                  \
    static constexpr int kBytes = bytes, kRegisters = registers;                                 \
    template <int kRows, int kVectors>                                                           \
    attributes static void Tile(const typename GemmTiles<T>::Arguments& x) {                     \
      Simd<T, kBytes>::template Tile<Terms, kRows, kVectors>(x);                                 \
    }                                                                                            \
    attributes static void CopyRows(const T* from, int64_t stride, T* to,                        \
                                    const int64_t* row_offsets, int64_t rows, int64_t columns) { \
      for (int64_t r = 0; r < rows; ++r)                                                         \
        Simd<T, kBytes>::Copy(from + r * stride, to + row_offsets[r], columns);                  \
    }                                                                                            \
    attributes static void Pack(const T* from, const int64_t* row_offsets, int64_t rows,         \
                                const int64_t* column_offsets, int64_t columns, T* to,           \
                                int64_t stride) {                                                \
      Simd<T, kBytes>::Pack(from, row_offsets, rows, column_offsets, columns, to, stride);       \
    }                                                                                            \
  }
CHORUS_DEFINE_ISA(Portable, , 16, 16, Singles);
#ifdef __x86_64__
CHORUS_DEFINE_ISA(Avx2, [[gnu::target("avx2,fma")]], 32, 16, Singles);
CHORUS_DEFINE_ISA(Avx512, [[gnu::target("avx512f,avx512dq,avx512vl,fma")]], 64, 32, Singles);
CHORUS_DEFINE_ISA(Avx512Pairs,
                  [[gnu::flatten]] [[gnu::target("avx512f,avx512dq,avx512vl,avx512bf16")]], 64, 32,
                  Pairs);
#endif

template <class T, class Isa, int kRows, int kVectors>
void AddTile(GemmTiles<T>& table) {
  if constexpr (kRows * kVectors <= Isa::kRegisters * 3 / 4 && kVectors <= Isa::kRegisters / 8) {
    table.tiles[kRows][kVectors] = Isa::template Tile<kRows, kVectors>;
    table.rows[kVectors] = kRows;
    table.vectors = kVectors;
  }
}

template <class T, class Isa, size_t... kShape>
GemmTiles<T> MakeTable(std::index_sequence<kShape...>) {
  constexpr int kRows = GemmTiles<T>::kMaxRows;
  GemmTiles<T> table{
      .lanes = Isa::kBytes / sizeof(T), .pack = Isa::Pack, .copy_rows = Isa::CopyRows};
  (AddTile<T, Isa, kShape % kRows + 1, kShape / kRows + 1>(table), ...);
  return table;
}

template <class T, class Isa>
const GemmTiles<T>& Table() {
  static const GemmTiles<T> table = MakeTable<T, Isa>(
      std::make_index_sequence<GemmTiles<T>::kMaxRows * GemmTiles<T>::kMaxVectors>());
  return table;
}

}  // namespace

template <class T>
const GemmTiles<T>& GemmTiles<T>::For([[maybe_unused]] int vector_bytes,
                                      [[maybe_unused]] bool pairs) {
#ifdef __x86_64__
  if constexpr (std::is_same_v<T, float>) {
    if (pairs) return Table<T, Avx512Pairs<T>>();
  }
  if (vector_bytes == 64) return Table<T, Avx512<T>>();
  if (vector_bytes == 32) return Table<T, Avx2<T>>();
#endif
  return Table<T, Portable<T>>();
}

template struct GemmTiles<float>;
template struct GemmTiles<double>;

}  // namespace chorus::compile
