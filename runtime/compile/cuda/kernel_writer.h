#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "chorus/runtime/compile/ceil_divide.h"
#include "chorus/runtime/compile/index/affine.h"
#include "chorus/runtime/compile/ir/builder.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus::compile {

/// Kernels assume it of every buffer, so that they can move 16 bytes at a time.
inline constexpr int kVectorAlignment = 16;

/// Even a kernel that takes all 255 registers can be launched with this many.
inline constexpr int64_t kBlockThreads = 256;
/// Roughly what it takes to keep a large GPU busy.
inline constexpr int64_t kEnoughThreads = 1 << 16;
/// Until it is loaded every kernel has this name, so that identical ones have identical text.
inline constexpr char kKernelName[] = "unnamed_kernel";

using Slices = std::vector<plan::Slice>;

/// A kernel in IR, and one launch of it. It takes a pointer for each buffer, and then `number`.
struct WrittenKernel {
  std::unique_ptr<Builder> code;
  int64_t blocks = 1;
  int64_t threads = 1;
  Slices buffers;
  int64_t number = 0;
};

/// Collects the kernels that carry out one instruction, in the order of their launches.
class KernelWriter {
 public:
  struct Arguments {
    Slices reads, writes;
    /// Kernels that differ only in this are compiled once.
    int64_t number = 0;
  };
  struct Parameters {
    Builder& builder;
    Values reads, writes;
    Value number;
  };

  /// Work for `count` threads, each of which is given its `item` below that, an i64.
  struct Range {
    int64_t count;
    std::function<void(const Parameters&, Value item)> body;
  };

  /// The kernels are for GPUs of `architecture`, such as 86, and newer.
  KernelWriter(const hlo::Instruction& instruction, const plan::Plan& plan, int architecture);

  const hlo::Instruction& instruction() const { return instruction_; }
  const Slices& operands() const { return operands_; }
  const Slices& results() const { return results_; }
  /// The next part of the instruction's scratch. It takes ScratchPart(bytes).
  plan::Slice TakeScratch(int64_t bytes);
  static int64_t ScratchPart(int64_t bytes) { return CeilDivide(bytes, 64) * 64; }

  /// Adds a kernel of `blocks` whole blocks.
  void AddBlocks(int64_t blocks, const Arguments& arguments,
                 absl::FunctionRef<void(const Parameters&)> body);
  /// Adds a kernel in which each range has threads of its own; or none if all are empty.
  void AddRanges(const Arguments& arguments, const std::vector<Range>& ranges);
  void AddItems(int64_t count, const Arguments& arguments,
                absl::FunctionRef<void(const Parameters&, Value item)> body) {
    AddRanges(arguments, {{count, body}});
  }

  /// Notes bytes that the kernels move besides reading the operands and writing the results once.
  void CountTraffic(int64_t bytes) { extra_traffic_ += bytes; }
  int64_t extra_traffic() const { return extra_traffic_; }

  std::vector<WrittenKernel> Take() { return std::move(kernels_); }

 private:
  const hlo::Instruction& instruction_;
  const int architecture_;
  Slices operands_, results_;
  plan::Slice scratch_;
  int64_t extra_traffic_ = 0;
  std::vector<WrittenKernel> kernels_;
};

}  // namespace chorus::compile
