#pragma once

// The GPU's own operations, on the scalars of ir/builder.h. All go into the current scope.

#include <absl/functional/function_ref.h>

#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

inline constexpr int kWarpSize = 32;

/// As i64.
Value ThreadInBlock(Builder& builder);
Value BlockInGrid(Builder& builder);

/// The value of the lane whose number differs in the bits `mask`, is `distance` lower (or this
/// lane's, if there is none), or is `lane`. The whole warp must take part.
Value ShuffleXor(Value value, int mask);
Value ShuffleUp(Value value, int distance);
Value ShuffleFrom(Value value, int lane);

/// Waits for the whole block, and makes its writes to shared memory visible.
void Barrier(Builder& builder);
Value SharedMemory(Builder& builder, int64_t bytes);

/// Keeps values of any register type in arrays of words, which take at most kMaxWordBytes.
inline constexpr int64_t kMaxWordBytes = 8;
void StoreWord(Value array, Value index, Value value);
Value LoadWord(Value array, Value index, Type type);

void Atomic(LLVMAtomicRMWBinOp operation, Value pointer, Value value);
/// Atomically replaces element `index` of an array of `bits`-bit elements by `update` of it. Both
/// are integers of at least eight bits. The array's memory is padded to four bytes.
void AtomicUpdate(Value array, Value index, int bits, absl::FunctionRef<Value(Value)> update);

}  // namespace chorus::compile
