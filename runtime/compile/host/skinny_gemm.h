#pragma once

// Matrix products with so few rows that reading `b` is most of their time, as when a language model
// decodes. Generated code reads each weight once, in the order and the type in which it is stored.

#include "chorus/runtime/compile/host/contraction.h"
#include "chorus/runtime/compile/host/processor.h"

namespace chorus::compile {

/// The loops of the generated code. `b` is cut into units that follow each other in memory.
struct SkinnyTiling {
  SkinnyTiling(const Contraction& shape, const Processor& processor);

  /// If so, the lanes go along the depth, and a unit is `width` columns. Otherwise they go along
  /// the columns, a unit is `unit_depth` steps, and it is cut into panels of `width` vectors.
  bool along_depth;
  int lanes, width;
  /// The rows pass over a unit in this many groups, with their sums in registers.
  int64_t groups, group_rows;
  int64_t unit_depth = 0, units, panels = 1;
  /// Zero if the units are long, or lie apart.
  int64_t unit_bytes = 0;
  bool prefetches = false;

  /// Of each row of the sums, if the lanes go along the columns. One vector more than the panels
  /// keeps the rows out of each other's sets of the cache.
  int64_t padded_columns() const { return (panels * width + 1) * lanes; }
};

class SkinnyGemm {
 public:
  static constexpr int64_t kMaxRows = 16, kMinColumns = 16, kMinDepth = 32, kMaxDepth = 1 << 19;

  SkinnyGemm(Contraction contraction, const Processor& processor, int max_threads);

  void Run(const ContractionOperands& operands) const;

  int64_t scratch_bytes() const;
  int threads() const { return threads_; }
  double cycles() const { return cycles_; }
  /// The bytes of `b` that a thread reads first.
  Stripes FirstRead(int thread) const;

 private:
  // Units are numbered across the batch.
  int64_t FirstUnit(int64_t part) const;
  uintptr_t OffsetOfUnit(int64_t unit) const;
  int64_t sums_bytes() const;
  void RunPart(const ContractionOperands& operands, int part, int thread) const;
  template <class T>
  void AddParts(const ContractionOperands& operands) const;

  Contraction shape_;
  SkinnyTiling tiling_;
  int vector_bytes_, threads_ = 1;
  int64_t batches_;
  /// Along the columns, each of a batch's parts has sums of its own, which `panel_parts_` share.
  int64_t unit_parts_ = 1, panel_parts_ = 1;
  double cycles_;
};

}  // namespace chorus::compile
