#pragma once

#include <absl/functional/function_ref.h>

#include "chorus/runtime/compile/host/prefetch.h"

namespace chorus::compile {

inline constexpr int kMaxParts = 65535;

/// Calls `body(part, thread)` once for each of up to kMaxParts `parts`, with `thread` below
/// `threads`, and returns when all have ended. Calls with the same `thread` do not overlap.
///
/// The caller is thread 0, and keeps helper threads until it exits; they sleep when idle. Each
/// thread starts on the same share of the parts every time, which is still in its cache, and then
/// takes from the others. So a helper that is asleep or has lost its core delays nothing. If it
/// goes `backwards` on every other call, a thread starts with what the last one left in its cache.
void RunParts(int threads, int parts, absl::FunctionRef<void(int part, int thread)> body,
              bool backwards = false);

/// Whether `part` is the last one of the share that some thread starts on.
constexpr bool EndsShare(int64_t threads, int64_t parts, int64_t part) {
  return ((part + 1) * threads + parts - 1) / parts * parts / threads == part + 1;
}

/// From a body, gives the calling thread something to prefetch for as long as it has no work.
void PrefetchWhileIdle(const Stripes& stripes);

}  // namespace chorus::compile
