#pragma once

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// If `select` chooses between versions of one array that differ in a few updated elements, gives
/// updates that make the choice at those elements alone, and so can run in place. Otherwise null.
Op SelectWhereUpdated(Op select);

}  // namespace chorus::compile
