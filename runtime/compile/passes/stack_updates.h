#pragma once

#include "chorus/runtime/compile/passes/build.h"
#include "chorus/runtime/compile/passes/loop_counter.h"

namespace chorus::compile {

/// A scan over the layers of a cache takes each layer from one stack, changes a little of it, and
/// puts it on another stack. This lets such a loop change the first stack in place. The loop's
/// state must be built by tuples, and read only by get-tuple-elements. True if it did.
bool UpdateStacksInPlace(Op loop, const LoopCounter& counter);

}  // namespace chorus::compile
