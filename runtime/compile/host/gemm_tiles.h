#pragma once

// The innermost routines of matrix products, compiled for each width of vector.

#include <cstdint>
#include <span>

namespace chorus::compile {

/// The vectors in a row of the widest tile.
constexpr int TileVectors(int vector_bytes) { return vector_bytes == 64 ? 4 : 2; }

template <class T>
struct GemmTiles {
  static constexpr int kMaxRows = 8, kMaxVectors = 4;

  /// c[r][j] (+)= sum over k of a[r][a_offsets[k]] * b[k * b_stride + j]
  struct Arguments {
    const T* a[kMaxRows];
    T* c[kMaxRows];
    const int64_t* a_offsets;
    int64_t depth;
    const T* b;
    int64_t b_stride;
    bool accumulate;
    /// Pieces from a PrefetchQueue, which are prefetched on the way.
    std::span<const uintptr_t> ahead;
  };
  using Tile = void(const Arguments&);
  /// to[k * stride + j] = from[row_offsets[k] + column_offsets[j]]
  using Pack = void(const T* from, const int64_t* row_offsets, int64_t rows,
                    const int64_t* column_offsets, int64_t columns, T* to, int64_t stride);

  /// to[row_offsets[r] + j] = from[r * stride + j]
  using CopyRows = void(const T* from, int64_t stride, T* to, const int64_t* row_offsets,
                        int64_t rows, int64_t columns);

  int lanes;
  /// The widest tile, and the most rows that fit in registers for each width.
  int vectors;
  int rows[kMaxVectors + 1];
  /// By rows and vectors.
  Tile* tiles[kMaxRows + 1][kMaxVectors + 1];
  Pack* pack;
  CopyRows* copy_rows;

  /// If `pairs`, each element of `a` and `b` is two bf16 numbers; see Processor::multiplies_pairs.
  static const GemmTiles& For(int vector_bytes, bool pairs = false);
};

extern template struct GemmTiles<float>;
extern template struct GemmTiles<double>;

}  // namespace chorus::compile
