#pragma once

#include "chorus/runtime/compile/cuda/kernel_set.h"

namespace chorus::compile {

/// Replaces each run of KernelSteps that has enough launches by a step that launches them as one
/// CUDA graph. Each device builds its graph the second time that it gets there, and from then on
/// updates the nodes whose addresses have changed.
///
/// Copies and library calls are issued between graphs. A kernel's node holds addresses as mere
/// numbers, so it stays valid when memory is freed and allocated again; a copy's node is tied to
/// its allocations.
Steps GroupIntoGraphs(Steps steps, const Gpus& gpus);

}  // namespace chorus::compile
