#pragma once

// Matrix products with so few columns that Gemm would leave most lanes idle. Here the lanes go
// along the depth, and are added up at the end.

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/compile/host/processor.h"

namespace chorus::compile {

class NarrowGemm {
 public:
  /// Whether this is faster than Gemm, if `b` is in memory.
  static bool Suits(Contraction contraction, const Processor& processor);

  NarrowGemm(Contraction contraction, const Processor& processor, int max_threads);

  void Run(const ContractionOperands& operands) const;

  int64_t scratch_bytes() const { return threads_ * thread_scratch_; }
  int threads() const { return threads_; }
  double cycles() const { return cycles_; }

 private:
  template <class T>
  void RunAs(const ContractionOperands& operands) const;
  template <class T>
  void Pack(const T* b, T* packed) const;
  template <class V, class T>
  void MultiplyRows(const T* a, const T* packed, T* c, int64_t first, int64_t end) const;

  Contraction shape_;
  int vector_bytes_;
  /// Offsets in `a` of the depth's whole vectors, and of the elements that are left over.
  std::vector<int64_t> vectors_, singles_;
  /// Where in `b` each packed element comes from, and where in `c` each column goes.
  std::vector<int64_t> sources_, c_columns_;
  double cycles_;
  int threads_, batch_parts_, row_parts_;
  int64_t thread_scratch_;
};

}  // namespace chorus::compile
