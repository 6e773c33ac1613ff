#pragma once

#include <absl/functional/function_ref.h>

namespace chorus::compile {

/// Calls `body(part, thread)` once for each of up to 65,535 `parts`, with `thread` below `threads`,
/// and returns when all have ended. Calls with the same `thread` do not overlap.
///
/// The caller is thread 0, and keeps helper threads until it exits; they sleep when idle. Each
/// thread starts on the same share of the parts every time, which is still in its cache, and then
/// takes from the others. So a helper that is asleep or has lost its core delays nothing.
void RunParts(int threads, int parts, absl::FunctionRef<void(int part, int thread)> body);

}  // namespace chorus::compile
