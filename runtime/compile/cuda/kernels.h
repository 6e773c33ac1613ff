#pragma once

// How instructions are divided among a GPU's threads. What each element is comes from the emitter,
// as on the host. Neighbouring threads get neighbouring elements, so accesses coalesce.

#include "chorus/runtime/compile/cuda/kernel_writer.h"

namespace chorus::compile {

/// How an instruction becomes kernels.
struct Scheme {
  /// Null if it does not.
  void (*write)(KernelWriter&) = nullptr;
  int64_t (*scratch_bytes)(const hlo::Instruction&) = nullptr;
};
Scheme SchemeOf(const hlo::Instruction& instruction);

/// As plan::Options::may_share, for an instruction that has a scheme.
bool KernelsMayShare(const hlo::Instruction& instruction, const hlo::LeafAlias& pair);

/// The root of a fusion, or the variadic reduction that the root takes an array of.
const hlo::Instruction& HeroOf(const hlo::Instruction& fusion);

/// How many neighbouring elements a thread of the fusion should take, so that it moves 16 bytes of
/// its narrowest large array at a time. A power of two.
int64_t VectorWidth(const hlo::Instruction& fusion);

// In loop_kernels.cc: threads that work alone. Each takes a fusion.

/// Also for an update in place, and for a concatenation.
void WriteLoop(KernelWriter& writer);
/// For a fusion of independent fusions that are each a WriteLoop, whose leaves it returns in order.
void WriteBatch(KernelWriter& writer);
/// For a custom fusion that updates its first operand in place: computes only the elements that are
/// not finite there.
void WriteRepair(KernelWriter& writer);

// In transpose_kernels.cc.

/// Whether the fusion reads a large array across its rows, and should do so through shared memory.
bool IsTransposing(const hlo::Instruction& fusion);
void WriteTransposing(KernelWriter& writer);

// In row_kernels.cc.

/// For a fusion with reductions that are all ReducedRows, and whose results StaysInRows.
void WriteRows(KernelWriter& writer);

// In fold_kernels.cc.

/// Whether the fusion is a reduce, dot or convolution that needs more than a thread per result.
bool IsCooperativeFold(const hlo::Instruction& fusion);
int64_t FoldScratchBytes(const hlo::Instruction& fusion);
void WriteCooperativeFold(KernelWriter& writer);
/// For a fusion whose root is a MatchScan.
void WriteScan(KernelWriter& writer);

// In scatter_kernels.cc.

int64_t ScatterScratchBytes(const hlo::Instruction& fusion);
void WriteScatter(KernelWriter& writer);

// In sort_kernels.cc. The sort is stable.

int64_t SortScratchBytes(const hlo::Instruction& sort);
void WriteSort(KernelWriter& writer);

// In top_kernels.cc.

/// The largest k that WriteTopK takes.
inline constexpr int64_t kMaxSelected = 1024;
int64_t TopKScratchBytes(const hlo::Instruction& top);
void WriteTopK(KernelWriter& writer);

}  // namespace chorus::compile
