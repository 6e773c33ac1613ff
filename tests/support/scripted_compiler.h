#pragma once

#include <memory>

#include "chorus/runtime/core/shape.h"

namespace chorus {
class Compiler;
}

namespace chorus::testing {

/// s32[4], which every scripted program takes and gives.
inline Shape Quad() { return Shape::Of<int32_t>({4}); }

/// Stands in for the HLO compiler, so that the runtime is tested without it. Programs use only a
/// device's queue, so they run on every platform. The text is one of these names:
///   copy       gives a copy of its argument, and needs 1 KiB of scratch
///   fill       sets every byte of its donated argument to 7
///   pair       takes two arguments, donates and fills the first; gives it and a copy of the second
///   sum        all-reduces its argument
///   sum-of-two as sum, for two replicas
///   sum-fails  as sum, but replica 1 fails first
///   sum-skips  as sum, but replica 1 returns first
///   sum-late   as sum, but replica 1 waits for an infeed item first
///   relay      moves one infeed item to the outfeed, and gives it too; takes no argument
///   endless    runs until it is cancelled; donates its argument
std::shared_ptr<Compiler> MakeScriptedCompiler();

}  // namespace chorus::testing
