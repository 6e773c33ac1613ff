#pragma once

// How instructions are divided among a GPU's threads. What each element is comes from the emitter,
// as on the host. Neighbouring threads get neighbouring elements, so accesses coalesce.

#include "chorus/runtime/compile/cuda/kernel_writer.h"

namespace chorus::compile {

/// The root of a fusion, or the variadic reduction that the root takes an array of.
const hlo::Instruction& HeroOf(const hlo::Instruction& fusion);

// In loop_kernels.cc: a thread for each element, or for four. Each takes a fusion.

void WriteLoop(KernelWriter& writer);
void WriteUpdateInPlace(KernelWriter& writer);
void WriteConcatenation(KernelWriter& writer);
/// For a custom fusion that updates its first operand in place: computes only the elements that are
/// not finite there.
void WriteRepair(KernelWriter& writer);

// In fold_kernels.cc.

/// Whether the fusion is a reduce, dot or convolution that several threads per result should do.
bool IsCooperativeFold(const hlo::Instruction& fusion);
int64_t FoldScratchBytes(const hlo::Instruction& fusion);
void WriteCooperativeFold(KernelWriter& writer);
/// For a fusion whose root is a MatchScan.
void WriteScan(KernelWriter& writer);

// In scatter_kernels.cc.

int64_t ScatterScratchBytes(const hlo::Instruction& fusion);
void WriteScatter(KernelWriter& writer);

// In sort_kernels.cc. The sort is stable, and shares no memory with its operands.

int64_t SortScratchBytes(const hlo::Instruction& sort);
void WriteSort(KernelWriter& writer);

}  // namespace chorus::compile
