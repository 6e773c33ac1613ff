#pragma once

#include <memory>

namespace chorus {
class Compiler;
}

namespace chorus::testing {

/// Stands in for the HLO compiler. The text is "NAME COUNT GROUPS": a program of one collective on
/// an argument of f32[COUNT]. Replicas with the same remainder by GROUPS form a group, in
/// descending order. NAME is one of:
///   all-reduce  reduce-scatter  all-gather  all-to-all
///   in-place    an all-reduce of a donated argument, as two buffers
///   permute     each replica but the last sends to the next
///   mismatch    as all-reduce, but replica 1 reduces one element fewer
///   endless     all-reduces for ever, and sends one f32[] to the outfeed after the first
std::shared_ptr<Compiler> MakeCollectiveCompiler();

}  // namespace chorus::testing
