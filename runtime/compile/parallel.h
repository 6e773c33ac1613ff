#pragma once

#include <absl/functional/function_ref.h>

namespace chorus::compile {

/// Calls `body(i)` for each i below `count`, on up to `threads` threads that end with the call.
/// For compilation, where starting a thread costs nothing by comparison.
void ParallelFor(int count, int threads, absl::FunctionRef<void(int i)> body);

}  // namespace chorus::compile
