#pragma once

// The rewrites of RewriteReducers that have files of their own.

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// In position_reducers.cc. If the reduction is JAX's argmax or argmin, gives it a reducer that
/// commutes and has the same result.
void LetPositionsCommute(Op reduce);

// In tree_reductions.cc. These keep the order of the terms, and need only that the reducer is
// associative, as HLO demands. Each gives the instruction's replacement.

/// Combines neighbours, and then neighbouring pairs, until few terms are left.
Op ReduceInPairs(Op reduce);
/// For a MatchScan: scans blocks of the row, and then their totals.
Op ScanInBlocks(Op scan);

}  // namespace chorus::compile
