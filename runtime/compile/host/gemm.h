#pragma once

// Matrix products over arrays with any strides. Rows, columns, depth and batch may each span
// several axes, which covers every dot, with transposes folded in, and every unpadded convolution.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "chorus/runtime/compile/host/processor.h"

namespace chorus::compile {

/// c[batch, row, column] = sum over depth of a[batch, row, depth] * b[batch, depth, column]
struct Contraction {
  /// A size, and the strides along it in elements.
  struct Axis {
    int64_t size = 1, a = 0, b = 0, c = 0;
  };
  /// Outermost first.
  using Axes = std::vector<Axis>;

  Axes batch, rows, columns, depth;
  int64_t a_offset = 0, b_offset = 0;
  /// 4 for f32, and 8 for f64.
  int element_bytes = 4;
};

int64_t Size(const Contraction::Axes& axes);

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

  int64_t scratch_bytes() const { return threads() * thread_scratch_; }
  int threads() const { return batch_parts_ * row_parts_ * column_parts_; }
  double cycles() const;

 private:
  template <class T>
  class Worker;
  void Divide(int max_threads);

  Contraction shape_;
  int vector_bytes_;
  int64_t batches_, rows_, columns_, depth_, vectors_;
  int batch_parts_ = 1, row_parts_ = 1, column_parts_ = 1;
  /// One block of `b` stays in the cache while all rows pass over it.
  int64_t block_depth_ = 0, block_vectors_ = 0;
  bool packs_a_ = false, packs_b_ = true;
  int64_t packed_b_bytes_ = 0, thread_scratch_ = 0;
};

}  // namespace chorus::compile
