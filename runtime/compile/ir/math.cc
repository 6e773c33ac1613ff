#include "chorus/runtime/compile/ir/math.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <utility>

#include "chorus/runtime/compile/ir/arithmetic.h"

// The f32 polynomials are minimax fits, and the f64 ones are Taylor series.

namespace chorus::compile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kPi = std::numbers::pi, kLn2 = std::numbers::ln2;

bool IsDouble(Value x) { return x.type.bits == 64; }
int MantissaBits(Value x) { return IsDouble(x) ? 52 : 23; }
int ExponentBias(Value x) { return IsDouble(x) ? 1023 : 127; }
Value Bits(Value x) { return Bitcast(x, Type::Int(x.type.bits)); }

// 1/first!, sign/(first + step)!, sign^2/(first + 2 step)!, ...
std::vector<double> InverseFactorials(int first, int step, int count, double sign = 1) {
  std::vector<double> c;
  double factorial = 1;
  for (int n = 1; static_cast<int>(c.size()) < count; factorial *= ++n) {
    if (n >= first && (n - first) % step == 0) c.push_back((c.size() % 2 ? sign : 1) / factorial);
  }
  return c;
}

// The nearest integer to x * scale, as a float and in the low bits of an integer of its width.
// Adding 1.5 * 2^mantissa rounds, and is far cheaper than a conversion.
struct Rounded {
  Value real, low_bits;
};
Rounded RoundProduct(Value x, double scale) {
  const double shift = std::ldexp(1.5, MantissaBits(x));
  const Value shifted = Fma(x, scale, shift);
  return {shifted - shift, Bits(shifted)};
}

// 2^n, from the low bits of n.
Value PowerOfTwo(Value n, Value like) {
  return Bitcast((n + ExponentBias(like)) << MantissaBits(like), like.type);
}

// ln(2) as the sum of two numbers of the type of `like`.
std::pair<double, double> Ln2InParts(Value like) {
  if (IsDouble(like)) return {kLn2, 2.3190468138462996e-17};
  return {static_cast<float>(kLn2), kLn2 - static_cast<float>(kLn2)};
}

// For |r| up to about ln(2) / 2.
Value Expm1NearZero(Value r) {
  const Value p = Polynomial(
      r, IsDouble(r) ? InverseFactorials(2, 1, 12)
                     : std::vector{0.5, 0.16666538, 0.0416662665, 0.00836724679, 0.00139475981});
  return Fma(r * r, p, r);
}

// exp(x) = 2^n (1 + fraction)
struct ReducedExp {
  Value n, fraction;
};
ReducedExp ReduceExp(Value x) {
  const auto [high, low] = Ln2InParts(x);
  const Rounded n = RoundProduct(x, std::numbers::log2e);
  return {n.low_bits, Expm1NearZero(Fma(n.real, -low, Fma(n.real, -high, x)))};
}

// For x whose exponential is a normal number.
Value Expm1InRange(Value x) {
  const ReducedExp e = ReduceExp(x);
  const Value scale = PowerOfTwo(e.n, x);
  return Fma(scale, e.fraction, scale - 1);
}

// x = 2^exponent m, with m between sqrt(1/2) and sqrt(2), for positive finite x.
struct ReducedLog {
  Value exponent, log_m;
};
ReducedLog ReduceLog(Value x) {
  const int mantissa = MantissaBits(x);
  const Value tiny = x < std::ldexp(1.0, 1 - ExponentBias(x));
  const Value bits = Bits(Select(tiny, x * std::ldexp(1.0, mantissa), x));
  const Value e = (bits - Bits(x.builder().Float(x.type, std::sqrt(0.5)))) >> mantissa;
  const Value f = Bitcast(bits - (e << mantissa), x.type) - 1;
  Value exponent = Cast(Cast(e, kInt32), x.type);
  exponent = Select(tiny, exponent - mantissa, exponent);
  Value log_m;
  if (IsDouble(x)) {  // 2 atanh(s)
    std::vector<double> c;
    for (int k = 3; k <= 21; k += 2) c.push_back(2.0 / k);
    const Value s = f / (f + 2), z = s * s;
    log_m = Fma(s, Fma(z, Polynomial(z, c), -f), f);
  } else {
    log_m = Fma(f * f,
                Polynomial(f, {-0.499999892, 0.333333083, -0.25001522, 0.200030156, -0.166111503,
                               0.141634692, -0.132087955, 0.130048319, -0.0782337753}),
                f);
  }
  return {exponent, log_m};
}

// n ln(2) + rest, which is rounded correctly for the logarithm of a power of two.
Value AddLn2Times(Value n, Value rest) {
  const auto [high, low] = Ln2InParts(n);
  return Fma(n, high, Fma(n, low, rest));
}

Value WithLogEdges(Value x, Value log) {
  return Select(x > 0, Select(x < kInfinity, log, x),
                Select(Equal(x, 0), x.builder().Float(x.type, -kInfinity), kNan));
}

// The sine and cosine of x - quadrant * pi/2.
struct ReducedAngle {
  Value quadrant, sin, cos;
};
ReducedAngle ReduceAngle(Value x) {
  const Rounded n = RoundProduct(x, 2 / kPi);
  Value r = x;
  for (double part : IsDouble(x)
                         ? std::vector{kPi / 2, 6.123233995736766e-17, -1.4973849048591698e-33}
                         : std::vector{0x1.921fb6p0, -0x1.777a5cp-25, -0x1.ee59dap-50}) {
    r = Fma(n.real, -part, r);
  }
  const Value z = r * r;
  const int terms = IsDouble(x) ? 8 : 4;
  return {n.low_bits, r * Fma(-z, Polynomial(z, InverseFactorials(3, 2, terms, -1)), 1),
          Fma(-z, Polynomial(z, InverseFactorials(2, 2, terms + 1, -1)), 1)};
}

// Leaves rare and difficult arguments to the library.
Value WithLibraryWhere(Value hard, std::string_view name, Values arguments, Value result) {
  Builder& b = hard.builder();
  const auto call = [&] {
    arguments[0] = b.Pin(arguments[0]);
    return Select(hard, CallLibrary(name, arguments), result);
  };
  return b.Choose(hard.scope, AnyLane(hard), call, [&] { return result; });
}

Value WithLargeAngles(std::string_view name, Value x, Value result) {
  return WithLibraryWhere(Abs(x) > (IsDouble(x) ? 1e9 : 1e5), name, {x}, result);
}

Value SineInQuadrant(const ReducedAngle& angle, Value quadrant) {
  const Value value = Select(Equal(quadrant & 1, 0), angle.sin, angle.cos);
  return Select(Equal(quadrant & 2, 0), value, -value);
}

// Keeps the sign of zero through an odd function.
Value KeepZero(Value x, Value result) { return Select(Equal(x, 0), x, result); }

Value SinglePow(Value x, Value y) {
  const Value size = Abs(x);
  Value result = Cast(Exp(Cast(y, kFloat64) * Log(Cast(size, kFloat64))), kFloat32);
  result = Select(Equal(size, 1) & ~IsNan(y), 1, result);
  const Value integral = Equal(RoundEven(y), y);
  const Value odd = integral & NotEqual(RoundEven(y * 0.5), y * 0.5);
  result = Select(odd, CopySign(result, x), result);
  result = Select((x < 0) & (x > -kInfinity) & ~integral, kNan, result);
  return Select(Equal(x, 1) | Equal(y, 0), 1, result);
}

}  // namespace

Value Polynomial(Value x, const std::vector<double>& c) {
  Value sum = x.builder().Float(x.type, c.back());
  for (size_t i = c.size() - 1; i-- > 0;) sum = Fma(sum, x, c[i]);
  return sum;
}

Value CallLibrary(std::string_view name, Values arguments) {
  Builder& b = arguments[0].builder();
  const Type type = arguments[0].type;
  const std::string symbol =
      b.target().math_prefix + std::string(name) + (type == kFloat32 ? "f" : "");
  Scope* scope = b.function_scope();
  int lanes = 1;
  for (const Value& argument : arguments) {
    scope = Builder::Innermost(scope, argument.scope);
    lanes = std::max(lanes, argument.lanes);
  }
  const Value zero = b.Splat(b.Int(type, 0), lanes);
  return b.Loop(scope, b.Int(kInt32, 0), b.Int(kInt32, lanes), {zero},
                [&](Value lane, const Values& state) -> Values {
                  for (Value& argument : arguments) {
                    if (argument.lanes == 1) continue;
                    argument = b.Emit(lane.scope, type, 1, [&](LLVMBuilderRef ir) {
                      return LLVMBuildExtractElement(ir, argument.ref, lane.ref, "");
                    });
                  }
                  const Value result = b.Call(symbol, type, arguments);
                  if (lanes == 1) return {result};
                  return {b.Emit(lane.scope, type, lanes, [&](LLVMBuilderRef ir) {
                    return LLVMBuildInsertElement(ir, state[0].ref, result.ref, lane.ref, "");
                  })};
                })[0];
}

Value Exp(Value x) {
  // Results below about the least normal number are zero, as in XLA. Scaling in two steps lets
  // the largest results be finite.
  const double low = (1.5 - ExponentBias(x)) * kLn2, high = (ExponentBias(x) + 1.25) * kLn2;
  const ReducedExp e = ReduceExp(Max(low - 0.5, Min(high, x)));
  return Fma(e.fraction, 2, 2) * Select(x < low + 0.01, 0, PowerOfTwo(e.n - 1, x));
}

Value Exp2(Value x) {
  const Value clamped = Max(-ExponentBias(x), Min(ExponentBias(x) + 1, x));
  const Rounded n = RoundProduct(clamped, 1);
  const Value mantissa = Expm1NearZero((clamped - n.real) * kLn2) + 1;
  // The largest results are finite although their 2^n is not.
  return Select(x > 0, (mantissa + mantissa) * PowerOfTwo(n.low_bits - 1, x),
                mantissa * PowerOfTwo(n.low_bits, x));
}

Value Expm1(Value x) {
  return KeepZero(x, Select(x > 40, Exp(x), Expm1InRange(Max(-40, Min(40, x)))));
}

Value Log(Value x) {
  const ReducedLog log = ReduceLog(x);
  return WithLogEdges(x, AddLn2Times(log.exponent, log.log_m));
}

Value Log2(Value x) {
  const ReducedLog log = ReduceLog(x);
  return WithLogEdges(x, Fma(log.log_m, std::numbers::log2e, log.exponent));
}

Value Log1p(Value x) {
  const Value u = x + 1;
  const ReducedLog log = ReduceLog(u);
  return KeepZero(x, WithLogEdges(u, AddLn2Times(log.exponent, log.log_m + (x - (u - 1)) / u)));
}

Value Pow(Value x, Value y) {
  const Value power = IsDouble(x) ? CallLibrary("pow", {x, y}) : SinglePow(x, y);
  // Simplify rewrites these two exponents where they are constants, and must change no result.
  return Select(Equal(y, 2), x * x, Select(Equal(y, 1), x, power));
}

Value Remainder(Value x, Value y) {
  // The quotient may have been rounded up to a whole number; the rest is exact.
  const Value divisor = Abs(y), quotient = Intrinsic("llvm.trunc", {Abs(x) / divisor});
  const Value rest = Fma(-quotient, divisor, Abs(x));
  const Value hard = ~((quotient < std::ldexp(1.0, MantissaBits(x))) & (divisor < kInfinity));
  return WithLibraryWhere(hard, "fmod", {x, y},
                          CopySign(Select(rest < 0, rest + divisor, rest), x));
}

Value Logistic(Value x) { return 1 / (1 + Exp(-x)); }

Value Erf(Value x) {
  if (IsDouble(x)) return CallLibrary("erf", {x});
  const Value size = Min(4, Abs(x));
  const Value small = x * Polynomial(x * x, {1.12837917, -0.376126271, 0.112836002, -0.0268544446,
                                             0.00518953545, -0.000802084226, 7.88912282e-05});
  const Value log_complement =
      Polynomial(size - 1, {-1.84960552, -2.63896682, -0.843118336, -0.0415006884, 0.00989089223,
                            -0.00182616346, 0.000185574071});
  return Select(size >= 1, CopySign(Expm1InRange(log_complement), x), small);
}

Value Sin(Value x) {
  const ReducedAngle angle = ReduceAngle(x);
  return WithLargeAngles("sin", x, KeepZero(x, SineInQuadrant(angle, angle.quadrant)));
}

Value Cos(Value x) {
  const ReducedAngle angle = ReduceAngle(x);
  return WithLargeAngles("cos", x, SineInQuadrant(angle, angle.quadrant + 1));
}

Value Tan(Value x) {
  const ReducedAngle angle = ReduceAngle(x);
  const Value even = Equal(angle.quadrant & 1, 0);
  const Value tan = Select(even, angle.sin, -angle.cos) / Select(even, angle.cos, angle.sin);
  return WithLargeAngles("tan", x, KeepZero(x, tan));
}

Value Asin(Value x) { return Atan2(x, Sqrt((1 - x) * (1 + x))); }
Value Acos(Value x) { return Atan2(Sqrt((1 - x) * (1 + x)), x); }

Value Atan2(Value y, Value x) {
  if (IsDouble(x)) return CallLibrary("atan2", {y, x});
  const Value a = Abs(x), b = Abs(y), steep = b > a;
  Value t = Select(steep, a, b) / Select(steep, b, a);
  t = Select(Equal(a, b), Select(Equal(a, 0), a, 1), t);
  const Value z = t * t;
  Value angle = Fma(t * z,
                    Polynomial(z, {-0.33333167, 0.199941372, -0.142142089, 0.106789394,
                                   -0.0758057612, 0.0435535151, -0.0165811688, 0.00297458655}),
                    t);
  angle = Select(steep, kPi / 2 - angle, angle);
  return CopySign(Select(Bits(x) < 0, kPi - angle, angle), y);
}

Value Sinh(Value x) {
  const Value size = Abs(x), e = Expm1InRange(Min(20, size)), root = Exp(size * 0.5);
  return CopySign(Select(size > 20, root * 0.5 * root, 0.5 * (e + e / (e + 1))), x);
}

Value Cosh(Value x) {
  const Value root = Exp(Abs(x) * 0.5), half = root * 0.5 * root;
  return Select(half < kInfinity, half + 0.25 / half, half);
}

Value Tanh(Value x) {
  const Value e = Expm1InRange(Min(40, Abs(x) * 2));
  return CopySign(e / (e + 2), x);
}

Value Asinh(Value x) {
  const Value size = Abs(x), large = size > 1e9, square = x * x;
  const Value log = Log1p(Select(large, size, size + square / (1 + Sqrt(1 + square))));
  return CopySign(Select(large, Log(size) + kLn2, log), x);
}

Value Acosh(Value x) {
  const Value t = x - 1;
  return Select(x < 1, kNan, Select(x > 1e9, Log(x) + kLn2, Log1p(t + Sqrt(t * (x + 1)))));
}

Value Atanh(Value x) { return 0.5 * (Log1p(x) - Log1p(-x)); }

}  // namespace chorus::compile
