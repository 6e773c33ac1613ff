#pragma once

#include <absl/status/status.h>

#include <cstdint>

#include "chorus/runtime/hlo/module.h"

namespace chorus::hlo {

/// How deeply computations may call each other, so that passes may recurse over calls.
inline constexpr int kMaxCallDepth = 128;
/// How many instructions a module may have once every call is expanded.
inline constexpr int64_t kMaxInstructions = 4'000'000;

/// Checks the computations that the entry reaches: the graph, the limits above, the aliases, and
/// each instruction's operands, attributes, callees and shape. Layouts are not compared, and
/// dynamic dimensions count as their bounds except through tuples and control flow. Errors name the
/// instruction and its place in the text.
absl::Status Verify(const Module& module);

}  // namespace chorus::hlo
