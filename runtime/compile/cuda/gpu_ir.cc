#include "chorus/runtime/compile/cuda/gpu_ir.h"

#include <algorithm>

#include "chorus/runtime/compile/ir/arithmetic.h"

namespace chorus::compile {
namespace {

constexpr unsigned kSharedAddressSpace = 3;

Value CallIntrinsic(Builder& builder, const char* name, Type result, const Values& arguments = {}) {
  return builder.Emit(builder.scope(), result, 1,
                      [&](LLVMBuilderRef) { return builder.BuildIntrinsic(name, {}, arguments); });
}

Type WordType(Type type) { return type.bits == 64 ? kInt64 : kInt32; }

Value ToWord(Value value) {
  const Type word = WordType(value.type);
  return value.is_float() ? Bitcast(value, word) : Cast(value, word, false);
}

Value FromWord(Value word, Type type) {
  return type.kind == Type::kFloat ? Bitcast(word, type) : Cast(word, type, false);
}

Value ShuffleWith(const char* intrinsic, Value value, int argument, int bound) {
  Builder& b = value.builder();
  const auto shuffle = [&](Value half) {
    return CallIntrinsic(b, intrinsic, kInt32,
                         {b.Int(kInt32, -1), half, b.Int(kInt32, argument), b.Int(kInt32, bound)});
  };
  const Value word = ToWord(value);
  if (word.type == kInt32) return FromWord(shuffle(word), value.type);
  const Value low = Cast(shuffle(Cast(word, kInt32)), kInt64, false);
  const Value high = Cast(shuffle(Cast(word >> 32, kInt32)), kInt64, false);
  return FromWord(high << 32 | low, value.type);
}

}  // namespace

Value ThreadInBlock(Builder& builder) {
  return Cast(CallIntrinsic(builder, "llvm.nvvm.read.ptx.sreg.tid.x", kInt32), kInt64, false);
}

Value BlockInGrid(Builder& builder) {
  return Cast(CallIntrinsic(builder, "llvm.nvvm.read.ptx.sreg.ctaid.x", kInt32), kInt64, false);
}

Value ShuffleXor(Value value, int mask) {
  return ShuffleWith("llvm.nvvm.shfl.sync.bfly.i32", value, mask, kWarpSize - 1);
}

Value ShuffleUp(Value value, int distance) {
  return ShuffleWith("llvm.nvvm.shfl.sync.up.i32", value, distance, 0);
}

Value ShuffleFrom(Value value, int lane) {
  return ShuffleWith("llvm.nvvm.shfl.sync.idx.i32", value, lane, kWarpSize - 1);
}

void Barrier(Builder& builder) { CallIntrinsic(builder, "llvm.nvvm.barrier0", {}); }

Value SharedMemory(Builder& builder, int64_t bytes) {
  LLVMTypeRef type = LLVMArrayType2(builder.TypeOf(kInt8), bytes);
  LLVMValueRef memory =
      LLVMAddGlobalInAddressSpace(builder.module(), type, "shared", kSharedAddressSpace);
  LLVMSetInitializer(memory, LLVMGetUndef(type));
  LLVMSetLinkage(memory, LLVMInternalLinkage);
  LLVMSetAlignment(memory, kMaxWordBytes);
  return {LLVMConstAddrSpaceCast(memory, builder.TypeOf(kPointer)), builder.function_scope(),
          kPointer};
}

void StoreWord(Value array, Value index, Value value) {
  Store(Advance(array, WordType(value.type), index), ToWord(value));
}

Value LoadWord(Value array, Value index, Type type) {
  return FromWord(LoadMutable(Advance(array, WordType(type), index), WordType(type)), type);
}

void Atomic(LLVMAtomicRMWBinOp operation, Value pointer, Value value) {
  Builder& b = pointer.builder();
  b.Emit(b.scope(), value.type, 1, [&](LLVMBuilderRef ir) {
    return LLVMBuildAtomicRMW(ir, operation, pointer.ref, value.ref, LLVMAtomicOrderingMonotonic,
                              0);
  });
}

void AtomicUpdate(Value array, Value index, int bits, absl::FunctionRef<Value(Value)> update) {
  Builder& b = array.builder();
  const Type word = Type::Int(std::max(bits, 32));
  const int per_word = word.bits / bits;
  const Value pointer = Advance(array, word, UnsignedDivide(index, per_word));
  const Value shift = Cast(UnsignedRemainder(index, per_word) * bits, word);
  const Value mask = b.Int(word, per_word == 1 ? -1 : (1 << bits) - 1) << shift;
  const Value expected = b.Stack(kMaxWordBytes);
  Store(expected, LoadMutable(pointer, word));
  b.Repeat([&] {
    const Value old = LoadMutable(expected, word);
    const Value element =
        update(Cast(UnsignedShiftRight(old, shift), Type::Int(std::max(bits, 8))));
    const Value desired = (old & ~mask) | ((Cast(element, word, false) << shift) & mask);
    const Value found = b.Emit(b.scope(), word, 1, [&](LLVMBuilderRef ir) {
      LLVMValueRef exchange =
          LLVMBuildAtomicCmpXchg(ir, pointer.ref, old.ref, desired.ref, LLVMAtomicOrderingMonotonic,
                                 LLVMAtomicOrderingMonotonic, 0);
      return LLVMBuildExtractValue(ir, exchange, 0, "");
    });
    Store(expected, found);
    return NotEqual(found, old);
  });
}

}  // namespace chorus::compile
