#pragma once

// The leading axes by which files hold several replicas' arrays, or several feed items.

#include <absl/status/statusor.h>

#include <vector>

#include "chorus/runtime/core/literal.h"

namespace chorus::cli {

/// The arrays along the first axis of a row-major array of rank 1 or more. They share its memory.
std::vector<Literal> Unstack(const Literal& stacked);

/// The reverse. `if_none` is the shape of a part, for when there is none.
/// InvalidArgument if the parts' shapes differ.
absl::StatusOr<Literal> Stack(const std::vector<Literal>& parts, const Shape& if_none);

}  // namespace chorus::cli
