#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace chorus {

/// What one run of a compiled step does.
struct StepWork {
  /// The kinds of instruction in it, those with the most arithmetic first.
  std::string operation;
  /// "operands -> result".
  std::string shapes;
  /// The file and line of its main instruction, or else the line in the HLO text, where known.
  std::string source;
  /// The arithmetic that the program asks for, and the operands and results that it touches.
  int64_t flops = 0;
  int64_t bytes = 0;
};

/// Something that took time on one track. Spans on a track nest and do not otherwise overlap.
/// On CUDA a span covers the issuing of work, which may end later.
struct TraceSpan {
  /// A stream, such as "compute 0" for replica 0, a compiler's thread, or "service".
  std::string track;
  /// "request", "job", "kernel", "library", "copy", "collective", "feed", "control" or "load".
  std::string category;
  std::string name;
  /// On the steady clock.
  int64_t begin_ns = 0;
  int64_t end_ns = 0;
  /// The number of the request that a "request" or "job" span belongs to, and otherwise 0.
  uint64_t request = 0;
  StepWork work;
};

struct Trace {
  std::vector<TraceSpan> spans;
  /// How many spans came after the limit was reached.
  int64_t dropped = 0;

  /// The Trace Event format, which Perfetto opens, with an arrow from each request to its jobs.
  std::string ToJson() const;
  /// Moves every span later by `ns`, as to another machine's clock.
  void Shift(int64_t ns);
};

}  // namespace chorus
