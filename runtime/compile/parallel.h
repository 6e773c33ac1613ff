#pragma once

#include <absl/functional/function_ref.h>

namespace chorus::compile {

/// Calls `body(part, parts)` once for each part, on up to `threads` threads of the caller's OpenMP
/// team, and returns when all have. A part keeps its thread, and so its cache, from call to call.
void RunParts(int threads, absl::FunctionRef<void(int part, int parts)> body);

/// Calls `body(i)` for each i below `count`, on up to `threads` threads that end with the call.
/// For compilation, where starting a thread costs nothing by comparison.
void ParallelFor(int count, int threads, absl::FunctionRef<void(int i)> body);

}  // namespace chorus::compile
