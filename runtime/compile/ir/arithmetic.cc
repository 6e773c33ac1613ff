#include "chorus/runtime/compile/ir/arithmetic.h"

#include <algorithm>

namespace chorus::compile {
namespace {

// The operands as values of one type and width.
Values Unify(std::initializer_list<Operand> operands, int lanes = 1) {
  Value like;
  for (const Operand& operand : operands) {
    if (operand.value()) like = operand.value();
    lanes = std::max(lanes, operand.value().lanes);
  }
  Values values;
  for (const Operand& operand : operands) {
    values.push_back(like.builder().Splat(operand.As(like), lanes));
  }
  return values;
}

bool Is(Value value, int64_t number) {
  if (value.is_float() || !value.is_constant()) return false;
  Builder& builder = value.builder();
  return value.ref == builder.Splat(builder.Int(value.type, number), value.lanes).ref;
}

Value Binary(LLVMOpcode on_integers, LLVMOpcode on_floats, Operand a, Operand b) {
  const Values v = Unify({a, b});
  const LLVMOpcode opcode = v[0].is_float() ? on_floats : on_integers;
  const bool commutes = opcode == LLVMAdd || opcode == LLVMMul || opcode == LLVMAnd ||
                        opcode == LLVMOr || opcode == LLVMXor;
  const bool divides = opcode == LLVMSDiv || opcode == LLVMUDiv;
  const int64_t neutral = opcode == LLVMMul || divides ? 1 : opcode == LLVMAnd ? -1 : 0;
  const bool has_neutral = opcode != LLVMSRem && opcode != LLVMURem;
  for (int side = commutes ? 0 : 1; has_neutral && side < 2; ++side) {
    if (Is(v[side], neutral)) return v[1 - side];
    if ((opcode == LLVMAnd && Is(v[side], 0)) || (opcode == LLVMOr && Is(v[side], -1))) {
      return v[side];
    }
  }
  return v[0].builder().Pure("binary", opcode, v[0].type, v[0].lanes, v, [&](LLVMBuilderRef ir) {
    return LLVMBuildBinOp(ir, opcode, v[0].ref, v[1].ref, "");
  });
}

Value Binary(LLVMOpcode opcode, Operand a, Operand b) { return Binary(opcode, opcode, a, b); }

Value Compare(LLVMIntPredicate on_integers, LLVMRealPredicate on_floats, Operand a, Operand b) {
  const Values v = Unify({a, b});
  const int detail = on_integers << 8 | on_floats;
  return v[0].builder().Pure("compare", detail, kBool, v[0].lanes, v, [&](LLVMBuilderRef ir) {
    return v[0].is_float() ? LLVMBuildFCmp(ir, on_floats, v[0].ref, v[1].ref, "")
                           : LLVMBuildICmp(ir, on_integers, v[0].ref, v[1].ref, "");
  });
}

int64_t Detail(Type type, int64_t more) { return more << 16 | type.kind << 8 | type.bits; }

Value CastAs(LLVMOpcode opcode, Value a, Type type, int lanes) {
  Builder& b = a.builder();
  return b.Pure("cast", Detail(type, opcode << 16 | lanes), type, lanes, {&a, 1},
                [&](LLVMBuilderRef ir) {
                  return LLVMBuildCast(ir, opcode, a.ref, b.TypeOf(type, lanes), "");
                });
}

Value Alignment(Builder& b, Type type) { return b.Int(kInt32, type.bits / 8); }

// Whether to test for a mask of all ones, where the plain access is much the faster.
bool BranchesOnMask(Value pointer, Value mask) {
  return mask && pointer.lanes == 1 && !mask.is_constant() && !mask.builder().target().cheap_masks;
}

LLVMValueRef BuildLoad(LLVMBuilderRef ir, Value pointer, Type type, int lanes, Value mask) {
  Builder& b = pointer.builder();
  LLVMTypeRef result = b.TypeOf(type, lanes);
  if (!mask && pointer.lanes == 1) {
    LLVMValueRef load = LLVMBuildLoad2(ir, result, pointer.ref, "");
    LLVMSetAlignment(load, type.bits / 8);
    return load;
  }
  if (!mask) mask.ref = LLVMConstAllOnes(b.TypeOf(kBool, lanes));
  const Value arguments[] = {pointer, Alignment(b, type), mask, {LLVMConstNull(result)}};
  return b.BuildIntrinsic(pointer.lanes == 1 ? "llvm.masked.load" : "llvm.masked.gather",
                          {result, LLVMTypeOf(pointer.ref)}, arguments);
}

Value LoadIn(Scope* scope, Value pointer, Type type, int lanes, Value mask) {
  Builder& b = pointer.builder();
  const auto load = [&](Scope* where, Value with) {
    return b.Emit(where, type, lanes,
                  [&](LLVMBuilderRef ir) { return BuildLoad(ir, pointer, type, lanes, with); });
  };
  if (!BranchesOnMask(pointer, mask)) return load(scope, mask);
  return b.Choose(
      scope, AnyLane(~mask), [&] { return load(b.scope(), mask); },
      [&] { return load(b.scope(), {}); });
}

}  // namespace

Value Operand::As(const Value& like) const {
  if (value_) return value_;
  Builder& builder = like.builder();
  return is_integer_ ? builder.Int(like.type, integer_) : builder.Float(like.type, real_);
}

Value operator+(Operand a, Operand b) { return Binary(LLVMAdd, LLVMFAdd, a, b); }
Value operator-(Operand a, Operand b) { return Binary(LLVMSub, LLVMFSub, a, b); }
Value operator*(Operand a, Operand b) { return Binary(LLVMMul, LLVMFMul, a, b); }
Value operator/(Operand a, Operand b) { return Binary(LLVMSDiv, LLVMFDiv, a, b); }
Value operator%(Operand a, Operand b) { return Binary(LLVMSRem, a, b); }
Value UnsignedDivide(Operand a, Operand b) { return Binary(LLVMUDiv, a, b); }
Value UnsignedRemainder(Operand a, Operand b) { return Binary(LLVMURem, a, b); }
Value operator&(Operand a, Operand b) { return Binary(LLVMAnd, a, b); }
Value operator|(Operand a, Operand b) { return Binary(LLVMOr, a, b); }
Value operator^(Operand a, Operand b) { return Binary(LLVMXor, a, b); }
Value operator~(Value a) { return a ^ -1; }
Value operator<<(Operand a, Operand b) { return Binary(LLVMShl, a, b); }
Value operator>>(Operand a, Operand b) { return Binary(LLVMAShr, a, b); }
Value UnsignedShiftRight(Operand a, Operand b) { return Binary(LLVMLShr, a, b); }

Value operator-(Value a) {
  if (!a.is_float()) return 0 - a;
  return a.builder().Pure("negate", 0, a.type, a.lanes, {&a, 1},
                          [&](LLVMBuilderRef ir) { return LLVMBuildFNeg(ir, a.ref, ""); });
}

Value Equal(Operand a, Operand b) { return Compare(LLVMIntEQ, LLVMRealOEQ, a, b); }
Value NotEqual(Operand a, Operand b) { return Compare(LLVMIntNE, LLVMRealUNE, a, b); }
Value operator<(Operand a, Operand b) { return Compare(LLVMIntSLT, LLVMRealOLT, a, b); }
Value operator<=(Operand a, Operand b) { return Compare(LLVMIntSLE, LLVMRealOLE, a, b); }
Value UnsignedLess(Operand a, Operand b) { return Compare(LLVMIntULT, LLVMRealOLT, a, b); }
Value Unordered(Value a, Value b) { return Compare(LLVMIntNE, LLVMRealUNO, a, b); }
Value Both(Value a, Value b) { return !a ? b : !b ? a : a & b; }

Value Select(Value condition, Operand yes, Operand no) {
  Values v = Unify({yes, no}, condition.lanes);
  if (Is(condition, 1) || v[0].ref == v[1].ref) return v[0];
  if (Is(condition, 0)) return v[1];
  v.push_back(condition.builder().Splat(condition, v[0].lanes));
  return v[0].builder().Pure("select", 0, v[0].type, v[0].lanes, v, [&](LLVMBuilderRef ir) {
    return LLVMBuildSelect(ir, v[2].ref, v[0].ref, v[1].ref, "");
  });
}

Value Min(Operand a, Operand b) { return Select(a < b, a, b); }
Value Max(Operand a, Operand b) { return Select(a > b, a, b); }

Value Intrinsic(const char* name, std::initializer_list<Operand> operands) {
  const Values v = Unify(operands);
  Builder& b = v[0].builder();
  return b.Pure(name, 0, v[0].type, v[0].lanes, v,
                [&](LLVMBuilderRef) { return b.BuildIntrinsic(name, {LLVMTypeOf(v[0].ref)}, v); });
}

Value MultiplyAdd(Value a, Value b, Value c) {
  return a.builder().target().has_fma ? Fma(a, b, c) : a * b + c;
}

Value MultiplyAddPairs(Value a, Value b, Value c) {
  Builder& builder = a.builder();
  Value v[] = {c, a, b};
  return builder.Pure("pairs", 0, c.type, c.lanes, v, [&](LLVMBuilderRef ir) {
    LLVMTypeRef pairs = LLVMVectorType(LLVMBFloatTypeInContext(builder.context()), a.lanes);
    for (Value& x : std::span(v).subspan(1)) x.ref = LLVMBuildBitCast(ir, x.ref, pairs, "");
    return builder.BuildIntrinsic("llvm.x86.avx512bf16.dpbf16ps.512", {}, v);
  });
}

Value RoundToBf16(Value a) {
  Builder& b = a.builder();
  const Value v[] = {Lanes(a, a.lanes / 2, a.lanes / 2), Lanes(a, 0, a.lanes / 2)};
  return b.Pure("bf16", 0, kInt16, a.lanes, v, [&](LLVMBuilderRef ir) {
    return LLVMBuildBitCast(ir, b.BuildIntrinsic("llvm.x86.avx512bf16.cvtne2ps2bf16.512", {}, v),
                            b.TypeOf(kInt16, a.lanes), "");
  });
}

// The instruction rounds two numbers and packs them. With zero in its low half, the word is an f32.
Value RoundToBf16OnGpu(Value a) {
  Builder& b = a.builder();
  const Value pair[] = {a, b.Float(kFloat32, 0)};
  return b.Pure("bf16 on gpu", 0, kFloat32, 1, pair, [&](LLVMBuilderRef ir) {
    LLVMValueRef call = b.BuildIntrinsic("llvm.nvvm.ff2bf16x2.rn", {}, pair);
    // LLVM 19 does not know that it returns, and so would merge no loads across it.
    LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, b.Attribute("willreturn"));
    return LLVMBuildBitCast(ir, call, b.TypeOf(kFloat32), "");
  });
}

Value CountLeadingZeros(Value a) {
  Builder& b = a.builder();
  const Value v[] = {a, b.Int(kBool, 0)};
  return b.Pure("ctlz", 0, a.type, a.lanes, v, [&](LLVMBuilderRef) {
    return b.BuildIntrinsic("llvm.ctlz", {LLVMTypeOf(a.ref)}, v);
  });
}

Value Cast(Value a, Type type, bool is_signed) {
  if (a.type == type) return a;
  const bool to_float = type.kind == Type::kFloat, widens = type.bits > a.type.bits;
  const LLVMOpcode opcode = a.is_float() && to_float ? (widens ? LLVMFPExt : LLVMFPTrunc)
                            : a.is_float()           ? (is_signed ? LLVMFPToSI : LLVMFPToUI)
                            : to_float               ? (is_signed ? LLVMSIToFP : LLVMUIToFP)
                            : widens                 ? (is_signed ? LLVMSExt : LLVMZExt)
                                                     : LLVMTrunc;
  return CastAs(opcode, a, type, a.lanes);
}

Value Bitcast(Value a, Type type) {
  return a.type == type ? a : CastAs(LLVMBitCast, a, type, a.lanes * a.type.bits / type.bits);
}

Value Shuffle(Value a, std::span<const int64_t> lanes) {
  Builder& b = a.builder();
  return Shuffle(a, b.Splat(b.Int(a.type, 0), a.lanes), lanes);
}

Value Shuffle(Value a, Value b, std::span<const int64_t> lanes) {
  const Value v[] = {a, b, a.builder().Vector(kInt32, lanes)};
  return a.builder().Pure("shuffle", 0, a.type, v[2].lanes, v, [&](LLVMBuilderRef ir) {
    return LLVMBuildShuffleVector(ir, a.ref, b.ref, v[2].ref, "");
  });
}

Value Lanes(Value a, int first, int count, int step) {
  if (a.lanes == 1) return a;
  Builder& b = a.builder();
  if (count == 1) {
    return b.Pure("lane", first, a.type, 1, {&a, 1}, [&](LLVMBuilderRef ir) {
      return LLVMBuildExtractElement(ir, a.ref, b.Int(kInt32, first).ref, "");
    });
  }
  std::vector<int64_t> lanes(count);
  for (int i = 0; i < count; ++i) lanes[i] = first + i * step;
  return Shuffle(a, lanes);
}

Value Ramp(Builder& builder, Type type, int lanes, int64_t step) {
  std::vector<int64_t> values(lanes);
  for (int i = 0; i < lanes; ++i) values[i] = i * step;
  return builder.Vector(type, values);
}

Value AnyLane(Value condition) {
  if (condition.lanes == 1) return condition;
  Builder& b = condition.builder();
  return b.Pure("any", 0, kBool, 1, {&condition, 1}, [&](LLVMBuilderRef) {
    return b.BuildIntrinsic("llvm.vector.reduce.or", {LLVMTypeOf(condition.ref)}, {&condition, 1});
  });
}

Value Advance(Value pointer, Type type, Value offset) {
  if (offset.lanes == 1 && Is(offset, 0)) return pointer;
  Builder& b = pointer.builder();
  const Value v[] = {pointer, offset};
  return b.Pure("advance", Detail(type, 0), kPointer, offset.lanes, v, [&](LLVMBuilderRef ir) {
    return LLVMBuildGEP2(ir, b.TypeOf(type), pointer.ref, &offset.ref, 1, "");
  });
}

Value Load(Value pointer, Type type, int lanes, Value mask) {
  Builder& b = pointer.builder();
  if (mask) mask = b.Splat(mask, lanes);
  if (BranchesOnMask(pointer, mask)) {
    return LoadIn(Builder::Innermost(pointer.scope, mask.scope), pointer, type, lanes, mask);
  }
  const Value v[] = {pointer, mask};
  return b.Pure("load", Detail(type, lanes), type, lanes, {v, mask ? 2U : 1U},
                [&](LLVMBuilderRef ir) { return BuildLoad(ir, pointer, type, lanes, mask); });
}

Value LoadMutable(Value pointer, Type type, int lanes, Value mask) {
  Builder& b = pointer.builder();
  return LoadIn(b.scope(), pointer, type, lanes, mask ? b.Splat(mask, lanes) : mask);
}

void PrefetchLine(Value pointer, int level) {
  Builder& b = pointer.builder();
  // It is for reading, and of data.
  const Value v[] = {pointer, b.Int(kInt32, 0), b.Int(kInt32, 4 - level), b.Int(kInt32, 1)};
  b.Emit(b.scope(), {}, 1, [&](LLVMBuilderRef) {
    return b.BuildIntrinsic("llvm.prefetch", {b.TypeOf(kPointer)}, v);
  });
}

void Store(Value pointer, Value value, Value mask, Scope* scope) {
  Builder& b = pointer.builder();
  if (scope == nullptr) scope = b.scope();
  const auto store = [&](Scope* where, Value with) {
    b.Emit(where, {}, 1, [&](LLVMBuilderRef ir) {
      if (!with && pointer.lanes == 1) {
        LLVMValueRef instruction = LLVMBuildStore(ir, value.ref, pointer.ref);
        LLVMSetAlignment(instruction, value.type.bits / 8);
        return instruction;
      }
      if (!with) with.ref = LLVMConstAllOnes(b.TypeOf(kBool, value.lanes));
      const Value arguments[] = {value, pointer, Alignment(b, value.type), with};
      return b.BuildIntrinsic(pointer.lanes == 1 ? "llvm.masked.store" : "llvm.masked.scatter",
                              {LLVMTypeOf(value.ref), LLVMTypeOf(pointer.ref)}, arguments);
    });
    return Value();
  };
  if (mask && value.lanes == 1) {
    b.Choose(scope, mask, [&] { return store(b.scope(), {}); }, [] { return Value(); });
    return;
  }
  if (mask) mask = b.Splat(mask, value.lanes);
  if (BranchesOnMask(pointer, mask)) {
    b.Choose(
        scope, AnyLane(~mask), [&] { return store(b.scope(), mask); },
        [&] { return store(b.scope(), {}); });
  } else {
    store(scope, mask);
  }
}

}  // namespace chorus::compile
