#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "tests/cuda_stand_in/ptx/program.h"

namespace chorus::stand_in::ptx {

/// Puts a module's variable in device memory, and returns its address.
using PlaceVariable = absl::FunctionRef<uint64_t(std::span<const std::byte>)>;

/// Decodes every kernel of `text`, with its calls inlined. Throws CUDA_ERROR_INVALID_PTX for
/// anything that the interpreter does not implement.
Module Parse(std::string_view text, PlaceVariable place);

}  // namespace chorus::stand_in::ptx
