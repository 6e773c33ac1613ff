#pragma once

// The names of a program's parameters and results. JAX's path params['a'][0] becomes params.a.0.

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// From each parameter's metadata, or else from what is left of its path in its own name.
std::vector<std::string> ParameterNames(const hlo::Module& module);

/// From the comment "// results: [...]" in `text`, which lists paths in JSON. Empty without one.
/// InvalidArgument unless it has one for each of `result`'s elements.
absl::StatusOr<std::vector<std::string>> ResultNames(std::string_view text, const Shape& result);

}  // namespace chorus::compile
