#pragma once

// The custom calls that mean something to the compiler, and the layouts of those that run kernels.

#include <string>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// The two ends of a `shard_map`.
inline constexpr std::string_view kToLocalTarget = "xla.sdy.GlobalToLocalShape";
inline constexpr std::string_view kToGlobalTarget = "xla.sdy.LocalToGlobalShape";

/// What is asked of a custom call that cannot be done; empty if there is no such thing.
std::string WhyNotCallable(const hlo::Instruction& instruction);

/// What takes the place of a custom call whose shapes still have their layouts: its operand if it
/// is only a hint, or the instruction that it stands for. Any other call stays, and if it runs a
/// kernel, its arrays are transposed to and from the order that the kernel expects in memory.
hlo::Instruction* LowerCustomCall(hlo::Instruction* call);

/// The leaves of a lowered call's operands and result, as its kernel is told of them.
std::vector<Shape> KernelShapes(const hlo::Instruction& call);

}  // namespace chorus::compile
