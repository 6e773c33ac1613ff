// Floating-point arithmetic and conversions. The approximate instructions are computed exactly.

#include <algorithm>
#include <bit>
#include <cfenv>
#include <cmath>
#include <type_traits>

#include "tests/cuda_stand_in/floats.h"
#include "tests/cuda_stand_in/ptx/decode.h"
#include "tests/cuda_stand_in/ptx/warp.h"

namespace chorus::stand_in::ptx {
namespace {

constexpr Type kSingle = {Type::kFloat, 32};

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T, class Function>
void Apply(const Instruction& in, Warp& warp, Mask mask) {
  uint64_t* result = warp[in.operands[0]];
  const uint64_t* a = warp[in.operands[1]];
  const uint64_t* b = warp[in.operands[2]];
  const uint64_t* c = warp[in.operands[3]];
  const uint8_t variant = in.variant;
  const auto read = [](uint64_t bits) { return std::bit_cast<T>(static_cast<BitsOf<T>>(bits)); };
  ForLanes(mask, [=](int i) {
    const auto value = Function()(read(a[i]), read(b[i]), read(c[i]), variant);
    if constexpr (std::is_same_v<decltype(value), const bool>) {
      result[i] = value;
    } else {
      result[i] = std::bit_cast<BitsOf<T>>(static_cast<T>(value));
    }
  });
}

template <class Function>
Handler PerLane(Type type, Function) {
  return type.bits == 64 ? Apply<double, Function> : Apply<float, Function>;
}
#define PER_LANE(...)                                                           \
  PerLane(in.type, [](auto a, [[maybe_unused]] auto b, [[maybe_unused]] auto c, \
                      [[maybe_unused]] uint8_t variant) { return __VA_ARGS__; })

class ScopedRounding {
 public:
  explicit ScopedRounding(int mode) : changed_(mode != FE_TONEAREST) {
    if (changed_) std::fesetround(mode);
  }
  ~ScopedRounding() {
    if (changed_) std::fesetround(FE_TONEAREST);
  }

 private:
  bool changed_;
};

uint64_t Flushed(Type type, uint64_t bits) {
  const int fraction = type.bits == 64                   ? 52
                       : type.bits == 32                 ? 23
                       : type.type_class == Type::kFloat ? 10
                                                         : 7;
  const uint64_t sign = uint64_t{1} << (type.bits - 1);
  return (bits & (sign - 1)) >> fraction == 0 ? bits & sign : bits;
}

uint64_t Finish(const Instruction& in, double value) {
  if (in.saturate) value = value > 0 ? std::min(value, 1.0) : 0;
  const uint64_t bits = FromDouble(in.type, value);
  return in.flush ? Flushed(in.type, bits) : bits;
}

/// Runs the plain f32 or f64 operation on scratch registers, and adds what the suffixes ask for.
void Decorated(const Instruction& in, Warp& warp, Mask mask) {
  const Type wide = in.type.bits == 16 ? kSingle : in.type;
  const bool comparison = in.source_type.type_class == Type::kPredicate;
  Instruction plain = in;
  for (Register k = 0; k < 4; ++k) plain.operands[k] = kScratch + k;
  uint64_t results[2][kWarpSize] = {};
  for (int half = 0; half <= in.type.pair; ++half) {
    for (Register k = 1; k < 4; ++k) {
      ForLanes(mask, [&](int i) {
        uint64_t bits = warp[in.operands[k]][i] >> 16 * half;
        if (in.flush) bits = Flushed(in.type, bits);
        warp[kScratch + k][i] =
            in.type.bits == 16 ? FromDouble(wide, ToDouble(in.type, bits)) : bits;
      });
    }
    {
      const ScopedRounding rounding(in.rounding);
      in.inner(plain, warp, mask);
    }
    ForLanes(mask, [&](int i) {
      const uint64_t bits = warp[kScratch][i];
      results[half][i] = comparison ? bits : Finish(in, ToDouble(wide, bits));
    });
  }
  ForLanes(mask, [&](int i) {
    warp[in.operands[0]][i] = results[0][i] | (comparison ? 0 : results[1][i] << 16);
    warp[in.predicate][i] = results[1][i];
  });
}

template <class T>
T Extreme(T a, T b, bool larger, bool propagate_nan) {
  if (std::isnan(a) || std::isnan(b)) return propagate_nan ? a + b : std::isnan(a) ? b : a;
  const bool less = a == b ? std::signbit(a) : a < b;
  return less == larger ? b : a;
}

Handler DecodeComparison(Opcode& opcode, Instruction& in) {
  // A set of the outcomes less (1), equal (2), greater (4) and unordered (8).
  constexpr uint8_t kOutcomes[] = {2, 5, 1, 3, 4, 6, 10, 13, 9, 11, 12, 14, 7, 8};
  const int which = opcode.TakeOneOf(
      {"eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num", "nan"});
  if (which < 0) return nullptr;
  in.variant = kOutcomes[which];
  in.source_type = {Type::kPredicate, 1};
  return PER_LANE((variant >> (a < b ? 0 : a == b ? 1 : a > b ? 2 : 3) & 1) != 0);
}

Handler Decode(Opcode& opcode, Instruction& in) {
  const std::string_view name = opcode.name;
  if (name == "setp") return DecodeComparison(opcode, in);
  if (name == "min" || name == "max") {
    in.variant = (name == "max" ? 1 : 0) | (opcode.Take("NaN") ? 2 : 0);
    return PER_LANE(Extreme(a, b, variant & 1, variant & 2));
  }
  if (name == "testp") {
    in.variant = opcode.TakeOneOf({"finite", "infinite", "notanumber"});
    if (in.variant > 2) return nullptr;
    return PER_LANE(variant == 0 ? std::isfinite(a) : variant == 1 ? std::isinf(a) : std::isnan(a));
  }
  opcode.TakeOneOf({"approx", "full"});
  if (name == "add") return PER_LANE(a + b);
  if (name == "sub") return PER_LANE(a - b);
  if (name == "mul") return PER_LANE(a * b);
  if (name == "div") return PER_LANE(a / b);
  if (name == "fma" || name == "mad") return PER_LANE(std::fma(a, b, c));
  if (name == "neg") return PER_LANE(-a);
  if (name == "abs") return PER_LANE(std::fabs(a));
  if (name == "copysign") return PER_LANE(std::copysign(b, a));
  if (name == "rcp") return PER_LANE(1 / a);
  if (name == "sqrt") return PER_LANE(std::sqrt(a));
  if (name == "rsqrt") return PER_LANE(1 / std::sqrt(double{a}));
  if (name == "ex2") return PER_LANE(std::exp2(a));
  if (name == "lg2") return PER_LANE(std::log2(a));
  if (name == "sin") return PER_LANE(std::sin(a));
  if (name == "cos") return PER_LANE(std::cos(a));
  if (name == "tanh") return PER_LANE(std::tanh(a));
  return nullptr;
}

void TakeModifiers(Opcode& opcode, Instruction& in) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int mode = opcode.TakeOneOf({"rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi"});
  in.rounding = kModes[std::max(mode, 0) % 4];
  in.to_integer = mode >= 4;
  in.flush = opcode.Take("ftz");
  in.saturate = opcode.Take("sat");
}

double RoundToInteger(double value, int mode) {
  return mode == FE_TOWARDZERO ? std::trunc(value)
         : mode == FE_DOWNWARD ? std::floor(value)
         : mode == FE_UPWARD   ? std::ceil(value)
                               : std::nearbyint(value);
}

uint64_t FloatToInteger(double value, Type from, Type to) {
  if (std::isnan(value))
    return from.bits < 64 && to.bits < 64 ? 0 : to.Extend(1ULL << (to.bits - 1));
  const uint64_t largest = to.mask() >> to.is_signed();
  const double limit = std::ldexp(1.0, to.bits - to.is_signed());
  if (value >= limit) return largest;
  if (!to.is_signed()) return value <= 0 ? 0 : static_cast<uint64_t>(value);
  return value <= -limit ? ~largest : static_cast<int64_t>(value);
}

// Not inlined, so that its arithmetic stays inside the caller's ScopedRounding.
[[gnu::noinline]] uint64_t ConvertOne(const Instruction& in, uint64_t bits) {
  const Type from = in.source_type;
  if (!from.is_float()) {
    const uint64_t value = from.Extend(bits);
    const auto as_signed = static_cast<int64_t>(value);
    // Straight to f32, since going through a double would round twice.
    if (in.type.bits == 32) {
      return Finish(in,
                    from.is_signed() ? static_cast<float>(as_signed) : static_cast<float>(value));
    }
    return Finish(in,
                  from.is_signed() ? static_cast<double>(as_signed) : static_cast<double>(value));
  }
  double value = ToDouble(from, in.flush && from.bits == 32 ? Flushed(from, bits) : bits);
  if (in.to_integer) value = RoundToInteger(value, in.rounding);
  return in.type.is_float() ? Finish(in, value) : FloatToInteger(value, from, in.type);
}

void Convert(const Instruction& in, Warp& warp, Mask mask) {
  const ScopedRounding rounding(in.to_integer ? FE_TONEAREST : in.rounding);
  ForLanes(mask, [&](int i) {
    uint64_t result = ConvertOne(in, warp[in.operands[1]][i]);
    if (in.type.pair) result = result << 16 | ConvertOne(in, warp[in.operands[2]][i]);
    warp[in.operands[0]][i] = result;
  });
}

void ConvertInteger(const Instruction& in, Warp& warp, Mask mask) {
  uint64_t* result = warp[in.operands[0]];
  const uint64_t* source = warp[in.operands[1]];
  ForLanes(mask, [=, to = in.type, from = in.source_type](int i) {
    result[i] = to.Extend(from.Extend(source[i]));
  });
}

}  // namespace

double ToDouble(Type type, uint64_t bits) {
  if (type.bits == 64) return std::bit_cast<double>(bits);
  if (type.bits == 32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return type.type_class == Type::kBrainFloat ? FromBrain(bits) : FromHalf(bits);
}

uint64_t FromDouble(Type type, double value) {
  if (type.bits == 64) return std::bit_cast<uint64_t>(value);
  if (type.bits == 32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  return type.type_class == Type::kBrainFloat ? ToBrain(value) : ToHalf(value);
}

bool DecodeFloat(Opcode& opcode, Instruction& in) {
  if (opcode.types.size() != 1 || !in.type.is_float()) return false;
  in.run = Decode(opcode, in);
  if (in.run == nullptr) return false;
  TakeModifiers(opcode, in);
  if (in.type.bits == 16 || in.flush || in.saturate || in.rounding != FE_TONEAREST) {
    in.inner = std::exchange(in.run, Decorated);
  }
  return true;
}

bool DecodeConversion(Opcode& opcode, Instruction& in) {
  if (opcode.name != "cvt" || opcode.types.size() != 2) return false;
  in.run = ConvertInteger;
  if (in.type.is_float() || in.source_type.is_float()) {
    TakeModifiers(opcode, in);
    in.run = Convert;
  }
  return true;
}

}  // namespace chorus::stand_in::ptx
