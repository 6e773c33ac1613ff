#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include "chorus/runtime/device/cancellation.h"

namespace chorus::compile {

/// Calls `body(i)` for each i below `count`, on as many threads as the process has cores and room
/// for, which end with the call. For compilation, where starting a thread costs nothing by
/// comparison. After an error or a cancellation no more calls start, and that is the result. Each
/// call is made through GuardMemory.
absl::Status ParallelFor(int count, const Cancellation& cancellation,
                         absl::FunctionRef<absl::Status(int i)> body);

}  // namespace chorus::compile
