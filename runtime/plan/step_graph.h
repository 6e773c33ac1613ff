#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "chorus/runtime/plan/dataflow.h"

namespace chorus::plan {

/// A computation as the scheduler sees it. Nodes are numbered by Instruction::index().
struct StepGraph {
  using Ids = absl::InlinedVector<int, 4>;
  struct Node {
    Ids before, after;
    /// Values.
    Ids reads, writes;
    /// Bytes that it needs only while it runs.
    int64_t scratch = 0;
    bool is_free = false;
  };
  struct Bytes {
    /// Zero for a constant, for a parameter that the computation cannot overwrite, and for a value
    /// in host memory, so that offloading happens early.
    int64_t total = 0;
    /// Zero also for a value that lives in a parameter's or a result's memory.
    int64_t temporary = 0;
  };

  std::vector<Node> nodes;
  std::vector<Bytes> bytes;  // By value.
  /// The order as written, but for the readers that have moved ahead of overwrites.
  std::vector<int> written_order;
};

/// The edges are operands, control edges, the order of side effects, and each overwrite that can
/// wait for its value's readers without a cycle. `callee_peaks` is by computation id.
StepGraph BuildStepGraph(const Dataflow& flow, const Contract& contract, const Options& options,
                         std::span<const int64_t> callee_peaks);

}  // namespace chorus::plan
