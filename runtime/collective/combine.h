#pragma once

#include <absl/status/statusor.h>

#include <cstddef>

#include "chorus/runtime/collective/communicator.h"

namespace chorus {

/// Sets `out[i]` to the reduction of `a[i]` and `b[i]` in host memory. `out` may be either input.
using Combiner = void (*)(void* out, const void* a, const void* b, size_t count);

/// Unimplemented for a pair that has no meaning, such as the xor of floats.
absl::StatusOr<Combiner> FindCombiner(ElementType type, Reduction reduction);

}  // namespace chorus
