#pragma once

// The attributes that ask for accuracy: `result_accuracy` on elementary functions, and `algorithm`
// on dots. Both are read as the least that will do.

#include <string>

#include "chorus/runtime/compile/passes/build.h"

namespace chorus::compile {

/// What the instruction asks for that cannot be given; empty if there is no such thing.
std::string WhyNotAccurate(const hlo::Instruction& instruction);
/// The instruction computed in f64 if it asks for more than its own type gives, or else itself.
Op WithRequestedAccuracy(Op instruction);

}  // namespace chorus::compile
