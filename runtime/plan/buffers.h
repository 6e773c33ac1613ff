#pragma once

// Alias analysis and live ranges over the whole module.
//
// Time runs along the steps of the entry, with each callee laid out once inside its caller. Step
// t reads at time 2t and writes at 2t + 1, so an operand and the result that overwrites it touch
// without overlapping.

#include <map>
#include <memory>
#include <memory_resource>
#include <vector>

#include "chorus/runtime/plan/calls.h"

namespace chorus::plan {

/// Values that have the same memory.
struct Buffer {
  struct Span {
    int end = 0;
    /// The earliest value in it. `leaf` is -1 for scratch.
    const hlo::Instruction* origin = nullptr;
    int64_t leaf = 0;
  };

  int64_t size = 0;
  MemoryKind color = MemoryKind::kDevice;
  /// The allocation that it is, if it is a parameter, result or constant; otherwise -1.
  int allocation = -1;
  bool read_only = false;
  /// When it holds something, by start. Spans neither overlap nor touch.
  std::pmr::map<int, Span> spans;
};

struct Buffers {
  /// A leaf's memory is the start of a buffer, or none if `buffer` is -1.
  struct Leaf {
    const hlo::Instruction* instruction = nullptr;
    int buffer = -1;
    int64_t size = 0;
  };

  /// Holds the spans, side by side.
  std::shared_ptr<std::pmr::memory_resource> arena;
  std::vector<const hlo::Instruction*> steps;
  std::vector<Buffer> buffers;
  /// Starts with an empty temporary block for each color.
  std::vector<Allocation> allocations;
  /// Each instruction's are adjacent and in order.
  std::vector<Leaf> leaves;
  std::vector<Leaf> scratch;
};

/// Groups the values that must share memory and, with Options::reuse, each result with a dying
/// operand that it may overwrite. The module must have its order and its copies.
Buffers FindBuffers(hlo::Module& module, const CallingConventions& conventions,
                    const Options& options);

/// The steps that a span touches: from the first up to, but not including, the second.
inline std::pair<int, int> StepsOf(int start, int end) { return {start / 2, (end + 1) / 2}; }

}  // namespace chorus::plan
