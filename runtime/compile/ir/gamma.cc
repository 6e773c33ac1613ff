// The logarithm of the gamma function, and its derivative.

#include <cmath>
#include <limits>
#include <numbers>

#include "chorus/runtime/compile/ir/arithmetic.h"
#include "chorus/runtime/compile/ir/math.h"

namespace chorus::compile {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity(), kPi = std::numbers::pi;
// From here on, the asymptotic series reach the precision of f64.
constexpr int kLarge = 10;
// B(2), B(4), ...
constexpr double kBernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                 5.0 / 66, -691.0 / 2730, 7.0 / 6};

// lgamma(2 + t) for |t| up to 1/2, by its Taylor series, each term of which gives two more bits.
Value LgammaNearTwo(Value t, int terms) {
  static const std::vector<double> kSeries = [] {
    std::vector<double> c = {1 - std::numbers::egamma};
    for (int k = 2; k <= 27; ++k) {
      c.push_back(static_cast<double>(std::riemann_zetal(k) - 1) / (k % 2 == 0 ? k : -k));
    }
    return c;
  }();
  return t * Polynomial(t, {kSeries.begin(), kSeries.begin() + terms});
}

// Stirling's series, from the logarithm of x.
Value LgammaOfLarge(Value x, Value log) {
  std::vector<double> c;
  for (int k = 2; const double bernoulli : kBernoulli) {
    c.push_back(bernoulli / (k * (k - 1)));
    k += 2;
  }
  const Value inverse = 1 / x;
  return Fma(x - 0.5, log - 1,
             Fma(inverse, Polynomial(inverse * inverse, c), (std::log(2 * kPi) - 1) / 2));
}

// Below kLarge, gamma(x + 1) = x gamma(x) leads to the integer nearest to x from 2.
Value LgammaOfPositive(Value x, int terms) {
  const Value nearest = RoundEven(x), t = x - nearest;
  Value factor = Select(nearest < 1, Fma(x, x, x), Select(nearest < 2, x, 1));
  for (int k = 2; k < kLarge; ++k) factor = factor * Select(k < nearest, t + k, 1);
  const Value log = Log(Select(x < kLarge, factor, x));
  return Select(x < kLarge, LgammaNearTwo(t, terms) + Select(nearest < 2, -log, log),
                LgammaOfLarge(x, log));
}

// Below kLarge, digamma(x + 1) = digamma(x) + 1 / x leads to the asymptotic series.
Value DigammaOfPositive(Value x) {
  Value numerator = x.builder().Float(x.type, 1), denominator = x;
  for (int k = 1; k < kLarge; ++k) {
    numerator = Fma(numerator, x + k, denominator);
    denominator = denominator * (x + k);
  }
  std::vector<double> c;
  for (int k = 2; const double bernoulli : kBernoulli) {
    c.push_back(bernoulli / k);
    k += 2;
  }
  const Value large = Select(x < kLarge, x + kLarge, x), inverse = 1 / large;
  const Value tail = inverse * Fma(inverse, Polynomial(inverse * inverse, c), 0.5);
  return Log(large) - tail - Select(x < kLarge, numerator / denominator, 0);
}

}  // namespace

Value Lgamma(Value x) {
  const Value wide = Cast(x, kFloat64), size = Abs(wide);
  const Value positive = LgammaOfPositive(size, x.type == kFloat64 ? 27 : 18);
  const Value reflected = Log(kPi / (size * Abs(Sin(kPi * (size - RoundEven(size)))))) - positive;
  // Nearer to zero the sign makes no difference, and the product above could underflow.
  return Cast(Select((wide < -1e-18) & (size < kInfinity), reflected, positive), x.type);
}

Value Digamma(Value x) {
  const Value wide = Cast(x, kFloat64), fraction = wide - RoundEven(wide);
  const Value positive = DigammaOfPositive(Select(wide < 0, 1 - wide, wide));
  const Value reflected = Select(Equal(fraction, 0), std::numeric_limits<double>::quiet_NaN(),
                                 positive - kPi / Tan(kPi * fraction));
  return Cast(Select(wide < 0, reflected, positive), x.type);
}

}  // namespace chorus::compile
