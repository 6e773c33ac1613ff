#pragma once

#include <absl/status/status.h>

#include <string_view>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

// The custom calls that remain where dynamic arrays enter and leave a program.

/// From a dynamic array to a tuple of its data, as stored, and the s32 size of each dimension.
inline constexpr std::string_view kSplitDynamicTarget = "chorus.SplitDynamic";
/// The inverse, from as many operands.
inline constexpr std::string_view kJoinDynamicTarget = "chorus.JoinDynamic";
/// Returns its operand, or fails unless that is from 0 to the attribute `k`. Its backend_config
/// says what the size is of.
inline constexpr std::string_view kCheckSizeTarget = "chorus.CheckSize";

/// Carries each dynamic array as one of its bounds with its sizes beside it, and masks the padding
/// wherever it could reach a result. Unimplemented for an instruction where that is not possible.
absl::Status RemoveDynamicShapes(hlo::Module& module);

}  // namespace chorus::compile
