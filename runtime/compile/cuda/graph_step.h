#pragma once

#include "chorus/runtime/compile/cuda/kernel_set.h"

namespace chorus::compile {

/// Replaces each run of capturable steps by one that replays it as a CUDA graph. `allocations` is
/// how many of Frame::bases can differ between executions.
///
/// A graph has its addresses built in, and the rank that replica-id gives. So a run is captured the
/// second time that it sees the same ones, and a few graphs are kept for each device.
Steps GroupIntoGraphs(Steps steps, const Gpus& gpus, size_t allocations);

}  // namespace chorus::compile
