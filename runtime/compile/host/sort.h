#pragma once

// sort and topk on the host. Both are stable.

#include "chorus/runtime/compile/host/jit.h"
#include "chorus/runtime/compile/steps/step.h"

namespace chorus::compile {

/// Where the order is that of one key, as for topk and for nearly all of JAX's sorts, computes the
/// key as an unsigned integer beforehand, so that no comparator is needed.
void ExtractSortKeys(hlo::Module& module);

/// Whether the instruction is a sort, or what ExtractSortKeys makes.
bool IsSort(const hlo::Instruction& instruction);
int64_t SortScratchBytes(const hlo::Instruction& sort, int threads);
StepPtr MakeSortStep(const hlo::Instruction& sort, const plan::Plan& plan, int threads, Jit& jit);

/// The custom call on (key, arrays...) along `dimensions`. Its results are the first elements of
/// each array in order of increasing key and, if there is one more, their positions as s32.
inline constexpr std::string_view kSortByKeyTarget = "chorus.SortByKey";

}  // namespace chorus::compile
