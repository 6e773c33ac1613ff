#include "chorus/runtime/compile/memory_guard.h"

#include <absl/cleanup/cleanup.h>
#include <llvm/Support/ErrorHandling.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/host/machine.h"

namespace chorus::compile {
namespace {

// A batch of kernels takes LLVM some megabytes. Each further thread also has a stack,
// and the C library maps 128 MiB to make it a heap.
constexpr int64_t kRoomForFirstThread = 32 << 20, kRoomForEachOther = 192 << 20;

thread_local int guards = 0;

// LLVM has one handler for the process, so outside a guard this does what LLVM would.
void OnFailedAllocation(void* /*context*/, const char* reason, bool /*diagnose*/) {
  if (guards > 0) throw std::bad_alloc();
  std::fprintf(stderr, "LLVM ran out of memory: %s\n", reason);
  std::abort();
}

}  // namespace

absl::StatusOr<int> ThreadsWithRoom(int wanted) {
  const int64_t spare = SpareAddressSpace().value_or(INT64_MAX);
  if (spare < kRoomForFirstThread) {
    return ResourceExhausted("generating code takes ", kRoomForFirstThread >> 20,
                             " MiB of address space, but the process's limit (ulimit -v or -d) "
                             "leaves ",
                             spare >> 20, " MiB");
  }
  return static_cast<int>(
      std::min<int64_t>(wanted, 1 + (spare - kRoomForFirstThread) / kRoomForEachOther));
}

absl::Status GuardMemory(absl::FunctionRef<absl::Status()> body) {
  // It is made beforehand, since copying it allocates nothing.
  static const auto* const exhausted = [] {
    llvm::install_bad_alloc_error_handler(OnFailedAllocation);
    return new absl::Status(
        ResourceExhausted("the compiler ran out of memory or of address space (ulimit -v)"));
  }();
  ++guards;
  const absl::Cleanup leave = [] { --guards; };
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return *exhausted;
  }
}

}  // namespace chorus::compile
