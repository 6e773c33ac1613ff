#pragma once

// How a compilation survives a shortage of memory. LLVM is built without exceptions, so when one of
// its allocations fails, its frames are unwound with no cleaning up, and the objects that they were
// changing cannot even be destroyed. So code generation starts only where there is room for it, and
// if it runs out all the same, those objects are abandoned.

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <exception>
#include <memory>
#include <type_traits>

namespace chorus::compile {

/// How many of `wanted` threads have address space to generate code in. ResourceExhausted if none.
absl::StatusOr<int> ThreadsWithRoom(int wanted);

/// What `body` returns, or ResourceExhausted if an allocation fails in it, in LLVM or not.
absl::Status GuardMemory(absl::FunctionRef<absl::Status()> body);

/// Disposes of one of LLVM's objects, or abandons it if an exception is passing. Disposing can
/// itself allocate, and what is left when that fails is abandoned too.
template <auto kDispose>
struct Disposer {
  void operator()(auto* object) const {
    if (std::uncaught_exceptions() > 0) return;
    GuardMemory([object] { return kDispose(object), absl::OkStatus(); }).IgnoreError();
  }
};
template <class Ref, auto kDispose>
using Owned = std::unique_ptr<std::remove_pointer_t<Ref>, Disposer<kDispose>>;

}  // namespace chorus::compile
