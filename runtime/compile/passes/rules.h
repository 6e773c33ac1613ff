#pragma once

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// Something simpler with the value of `instruction`, or null. Nothing that exists is changed.
Op ApplyRules(Op instruction);

}  // namespace chorus::compile
