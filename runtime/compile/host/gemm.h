#pragma once

// Matrix products over arrays with any strides. Rows, columns, depth and batch may each span
// several axes, which covers every dot, with transposes folded in, and every unpadded convolution.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "chorus/runtime/compile/host/axes.h"
#include "chorus/runtime/compile/host/processor.h"

namespace chorus::compile {

/// c[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, depth, column]
struct Contraction {
  Axes batch, rows, columns, depth;
  int64_t a_offset = 0, b_offset = 0;
  /// 4 for f32, and 8 for f64.
  int element_bytes = 4;
};

/// Generated code that computes `b`. It fills `to` with `depth` rows of `vectors` vectors.
using ProduceFunction = void(std::byte* const* arrays, int64_t batch, int64_t first_depth,
                             int64_t depth, int64_t first_vector, int64_t vectors, void* to);

class Gemm {
 public:
  /// Nothing is empty. If `b` is `produced`, its strides mean nothing.
  Gemm(Contraction contraction, const Processor& processor, int max_threads, bool produced);

  struct Operands {
    const void *a = nullptr, *b = nullptr;
    void* c = nullptr;
    std::byte* scratch = nullptr;
    ProduceFunction* produce = nullptr;
    std::byte* const* arrays = nullptr;
  };
  void Run(const Operands& operands) const;

  int64_t scratch_bytes() const {
    return threads_ * thread_scratch_ + (depth_parts_ - 1) * result_bytes();
  }
  int threads() const { return threads_; }
  double cycles() const;

 private:
  template <class T>
  class Worker;
  void Divide(int max_threads);
  void Subdivide();
  int64_t result_bytes() const { return batches_ * rows_ * columns_ * shape_.element_bytes; }
  template <class T>
  void RunAs(const Operands& operands) const;

  Contraction shape_;
  int vector_bytes_;
  int64_t batches_, rows_, columns_, depth_, vectors_;
  int threads_ = 1;
  /// Each part of the depth but the first sums into a copy of `c` in the scratch memory.
  int batch_parts_ = 1, row_parts_ = 1, column_parts_ = 1, depth_parts_ = 1;
  /// One block of `b` stays in the cache while all rows pass over it.
  int64_t block_depth_ = 0, block_vectors_ = 0;
  bool packs_a_ = false, packs_b_ = true;
  int64_t packed_b_bytes_ = 0, thread_scratch_ = 0;
};

}  // namespace chorus::compile
