#pragma once

// The general matrix product, in blocks that fit the caches and tiles that fit the registers.

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/compile/host/processor.h"

namespace chorus::compile {

class Gemm {
 public:
  /// Nothing is empty.
  Gemm(Contraction contraction, const Processor& processor, int max_threads, bool produced);

  void Run(const ContractionOperands& operands) const;

  int64_t scratch_bytes() const {
    return threads_ * thread_scratch_ + (depth_parts_ - 1) * result_bytes();
  }
  int threads() const { return threads_; }
  double cycles() const;
  /// The bytes of `b` that a thread reads first.
  Stripes FirstRead(int thread) const;

 private:
  template <class T>
  class Worker;
  struct Range {
    int64_t first, end;
  };
  // What one call of a thread computes.
  struct Part {
    Range rows, vectors, batches, depth;
    int depth_part;
  };
  // A block of `b`, by its first elements.
  struct Block {
    int64_t batch, vector, depth;
  };

  void Divide(int max_threads);
  void Subdivide();
  int parts() const { return batch_parts_ * column_parts_ * row_parts_ * depth_parts_; }
  Part PartOf(int number) const;
  Stripes StripesOf(const Part& part, const Block& block) const;
  Stripes FirstStripes(int part) const;
  int64_t result_bytes() const { return batches_ * rows_ * columns_ * shape_.element_bytes; }
  template <class T>
  void RunAs(const ContractionOperands& operands) const;

  Contraction shape_;
  int vector_bytes_;
  int64_t batches_, rows_, columns_, depth_, vectors_;
  int threads_ = 1;
  /// Each part of the depth but the first sums into a copy of `c` in the scratch memory.
  int batch_parts_ = 1, row_parts_ = 1, column_parts_ = 1, depth_parts_ = 1;
  /// One block of `b` stays in the cache while all rows pass over it.
  int64_t block_depth_ = 0, block_vectors_ = 0;
  bool packs_a_ = false, packs_b_ = true;
  /// Whether `a` and `c` are too large to be in a core's cache.
  bool prefetches_a_ = false, prefetches_c_ = false;
  /// The strides of `b`, if it is a plain matrix that is worth prefetching.
  int64_t depth_stride_ = 0, column_stride_ = 0;
  int64_t packed_b_bytes_ = 0, packed_a_bytes_ = 0, thread_scratch_ = 0;
};

}  // namespace chorus::compile
