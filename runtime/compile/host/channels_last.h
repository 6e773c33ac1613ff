#pragma once

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// Runs convolutions of images whose features come first, as in PyTorch, with the features last,
/// where they fill vectors. What lies between them follows, so that the transposes cancel.
void MoveChannelsLast(hlo::Module& module);

}  // namespace chorus::compile
