#pragma once

// The machine's own operations on values. None has a side effect, except the stores.

#include <span>

#include "chorus/runtime/compile/ir/builder.h"

namespace chorus::compile {

/// A value, or a number that takes the type of the other operands.
class Operand {
 public:
  Operand(Value value) : value_(value) {}
  Operand(int number) : Operand(int64_t{number}) {}
  Operand(int64_t number) : integer_(number), is_integer_(true) {}
  Operand(double number) : real_(number) {}

  const Value& value() const { return value_; }
  Value As(const Value& like) const;

 private:
  Value value_;
  int64_t integer_ = 0;
  double real_ = 0;
  bool is_integer_ = false;
};

// Integers wrap. Floats round as IEEE 754 says, once for each operation: no instruction gets a
// fast-math flag, so LLVM can neither fuse nor reorder them.
Value operator+(Operand a, Operand b);
Value operator-(Operand a, Operand b);
Value operator*(Operand a, Operand b);
Value operator-(Value a);
/// Integers are signed, and the divisor must be valid.
Value operator/(Operand a, Operand b);
Value operator%(Operand a, Operand b);
Value UnsignedDivide(Operand a, Operand b);
Value UnsignedRemainder(Operand a, Operand b);

Value operator&(Operand a, Operand b);
Value operator|(Operand a, Operand b);
Value operator^(Operand a, Operand b);
Value operator~(Value a);
/// The distance must be below the width. `>>` keeps the sign.
Value operator<<(Operand a, Operand b);
Value operator>>(Operand a, Operand b);
Value UnsignedShiftRight(Operand a, Operand b);

// Integers are signed. NaN is unequal to everything, and neither less nor greater.
Value Equal(Operand a, Operand b);
Value NotEqual(Operand a, Operand b);
Value operator<(Operand a, Operand b);
Value operator<=(Operand a, Operand b);
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
Value UnsignedLess(Operand a, Operand b);
inline Value IsNan(Value a) { return NotEqual(a, a); }
/// Whether either of two floats is NaN.
Value Unordered(Value a, Value b);
/// The conjunction of two conditions, either of which may be absent.
Value Both(Value a, Value b);

Value Select(Value condition, Operand yes, Operand no);
/// `b` if they are unordered.
Value Min(Operand a, Operand b);
Value Max(Operand a, Operand b);

/// An LLVM intrinsic whose operands and result have one type, such as "llvm.floor".
Value Intrinsic(const char* name, std::initializer_list<Operand> operands);
inline Value Fma(Operand a, Operand b, Operand c) { return Intrinsic("llvm.fma", {a, b, c}); }
/// A step of a sum of products: an Fma where the machine has one.
Value MultiplyAdd(Value a, Value b, Value c);
/// Adds to each of 16 f32 lanes the products of two pairs of bf16, given as their bits. It needs
/// AVX-512 BF16.
Value MultiplyAddPairs(Value a, Value b, Value c);
/// The bits of 32 f32 lanes, rounded to bf16, with zero for subnormal numbers. It needs the same.
Value RoundToBf16(Value a);
/// An f32 rounded to the nearest bf16, and still held as an f32. It needs Target::converts_bf16.
Value RoundToBf16OnGpu(Value a);
inline Value Abs(Value a) { return Intrinsic("llvm.fabs", {a}); }
inline Value Sqrt(Value a) { return Intrinsic("llvm.sqrt", {a}); }
inline Value RoundEven(Value a) { return Intrinsic("llvm.rint", {a}); }
inline Value CopySign(Operand a, Value sign) { return Intrinsic("llvm.copysign", {a, sign}); }
Value CountLeadingZeros(Value a);

/// Converts a number. `is_signed` describes whichever side is an integer, or the source if both
/// are. A float must fit the integer.
Value Cast(Value a, Type type, bool is_signed = true);
Value Bitcast(Value a, Type type);

/// The vector of `a`'s lanes with the given numbers. Lanes beyond its end are zero.
Value Shuffle(Value a, std::span<const int64_t> lanes);
/// The same, but the lanes of `b` follow those of `a`.
Value Shuffle(Value a, Value b, std::span<const int64_t> lanes);
/// The vector (first, first + step, ...) of `count` lanes of `a`, or a scalar if that is one.
Value Lanes(Value a, int first, int count, int step = 1);
/// The constant vector (0, step, 2 step, ...).
Value Ramp(Builder& builder, Type type, int lanes, int64_t step = 1);
Value AnyLane(Value condition);

/// `pointer` plus `offset` elements of `type`; a vector of pointers if `offset` is a vector.
Value Advance(Value pointer, Type type, Value offset);
/// Reads memory that does not change while `pointer`'s scope runs. A vector of pointers gathers.
/// Lanes that are false in `mask` read nothing, and are zero.
Value Load(Value pointer, Type type, int lanes = 1, Value mask = {});
/// As Load, but now, in the current scope.
Value LoadMutable(Value pointer, Type type, int lanes = 1, Value mask = {});
/// Brings a line into the cache of level 1 or 2, in the current scope. The address need not be
/// valid.
void PrefetchLine(Value pointer, int level);
/// Writes in `scope`, which is the current one by default.
void Store(Value pointer, Value value, Value mask = {}, Scope* scope = nullptr);

}  // namespace chorus::compile
