#pragma once

#include <gloo/context.h>

#include "chorus/runtime/collective/collective_call.h"

namespace chorus::mesh {

/// Runs `call` with Gloo on `buffers`, which stand for its own and are in the host's memory. Its
/// pairs have ranks of `context`. Throws on failure.
void RunCollective(const std::shared_ptr<gloo::Context>& context, const CollectiveCall& call,
                   std::span<const ReduceBuffer> buffers);

}  // namespace chorus::mesh
