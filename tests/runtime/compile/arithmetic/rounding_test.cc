// Operations that are rounded once, and exactly.

#include <absl/strings/str_format.h>

#include <cmath>
#include <random>

#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using enum ElementType;

Doubles Converted(const Literal& x, ElementType to) {
  return ValuesOf(
      RunEntry(Cat("ROOT r = ", x.shape().WithType(to).ToString(), " convert(x)"), {x})[0]);
}

TEST_CASE("an f64 is rounded once on its way to 16 bits") {
  const ElementType to = GENERATE(kF16, kBF16);
  Doubles values = {65519.999, 65520, 1e300, -1e300, 1e-300, 0x1.0000001p-25, -0.0, NAN, INFINITY};
  for (int k = 0; k < 40; ++k) {
    const double tie = (1 + (k + 0.5) * Epsilon(to)) * (k % 3 == 0 ? -4 : 1);
    values.insert(values.end(), {tie, tie + 0x1p-40, tie - 0x1p-40});
  }
  Doubles want;
  for (const double value : values) want.push_back(Rounded(to, value));
  CHECK(FirstDifference(Converted(Literal::Vector<double>(values), to), want) == "");
}

TEMPLATE_TEST_CASE("an integer is rounded once", "", int32_t, uint32_t, int64_t, uint64_t) {
  const ElementType to = GENERATE(from_range(kFloatTypes));
  std::vector<TestType> values;
  for (int top = 9; top < std::numeric_limits<TestType>::digits; ++top) {
    for (const int half_unit : {top - 8, top - 9, top - 11, top - 24, top - 53}) {
      if (half_unit < 0) continue;
      for (const int offset : {-1, 0, 1}) {
        values.push_back((TestType{1} << top) + (TestType{1} << half_unit) + offset);
        values.push_back(0 - values.back());
      }
    }
  }
  Doubles want;
  for (const TestType value : values) want.push_back(Rounded(to, value));
  CHECK(FirstDifference(Converted(Literal::Vector<TestType>(values), to), want) == "");
}

TEST_CASE("fma is rounded once") {
  const ElementType type = GENERATE(from_range(kFloatTypes));
  // The first two products lie halfway between two numbers, so a tiny addend decides.
  const double odd = 1 + Epsilon(type), tiny = type == kF16 ? 0x1p-24 : 0x1p-120;
  Doubles x = {odd, odd}, y = {1.5, 1.5}, z = {tiny, -tiny};
  Doubles want = {1.5 + 2 * Epsilon(type), 1.5 + Epsilon(type)};
  std::mt19937 random(1);
  for (int i = 0; i < 35; ++i) {
    x.push_back(Rounded(type, std::uniform_real_distribution(1.0, 2.0)(random)));
    y.push_back(x.back());
    z.push_back(-Rounded(type, x.back() * x.back()));
    want.push_back(Rounded(type, std::fma(x.back(), y.back(), z.back())));
  }
  const Literal got =
      RunEntry("ROOT r = $[37] fma(x, y, z)",
               {Floats(type, {37}, x), Floats(type, {37}, y), Floats(type, {37}, z)})[0];
  CHECK(FirstDifference(ValuesOf(got), want) == "");
}

TEST_CASE("a product with a constant is rounded before a constant is added") {
  const auto [factor, term] =
      GENERATE(table<double, double>({{0.5, 1}, {-0.25, 0x1p-80}, {0.75, -1}, {2, -0x1p127}}));
  const Doubles x = {1 + 0x1p-23, 4.0F / 3, -0x1p-126, 0x1p127, 0x1.fffffep127};
  Doubles want;
  for (const double value : x) want.push_back(Rounded(kF32, Rounded(kF32, value * factor) + term));
  const Literal got = RunEntry(absl::StrFormat(R"(
      a = $[] constant(%.17g)  as = $[5] broadcast(a), dimensions={}
      b = $[] constant(%.17g)  bs = $[5] broadcast(b), dimensions={}
      p = $[5] multiply(x, as)
      ROOT r = $[5] add(p, bs))",
                                               factor, term),
                               {Floats(kF32, {5}, x)})[0];
  CHECK(FirstDifference(ValuesOf(got), want) == "");
}

TEST_CASE("exp2, log2 and log are exact on powers of two") {
  const auto [type, limit] = GENERATE(table<ElementType, int>({{kF32, 127}, {kF64, 1023}}));
  Doubles exponents, powers, logarithms;
  for (int k = 1 - limit; k <= limit; ++k) {
    exponents.push_back(k);
    powers.push_back(std::ldexp(1.0, k));
    logarithms.push_back(Rounded(type, k * std::log(2.0L)));
  }
  const auto on = [type = type](const char* function, const Doubles& x) {
    return ValuesOf(RunEntry(Cat("ROOT r = $[", x.size(), "] ", function, "(x)"),
                             {Floats(type, {std::ssize(x)}, x)})[0]);
  };
  CHECK(FirstDifference(on("exp2", exponents), powers) == "");
  CHECK(FirstDifference(on("log2", powers), exponents) == "");
  if (type == kF32) CHECK(FirstDifference(on("log", powers), logarithms) == "");
}

TEST_CASE("a power does not depend on whether its exponent is a constant") {
  const ElementType type = GENERATE(kF32, kF64);
  const double exponent = GENERATE(1, 2);
  // These squares lie halfway between two f32 numbers.
  Doubles x;
  for (int k = 0; k < 100; ++k) x.push_back(4097 + 2 * k);
  const std::vector<Literal> got =
      RunEntry(Cat("c = $[] constant(", exponent, ")\n", R"(
        b = $[100] broadcast(c), dimensions={}
        known = $[100] power(x, b)
        given = $[100] power(x, y)
        ROOT r = ($[100], $[100]) tuple(known, given))"),
               {Floats(type, {100}, x), Floats(type, {100}, Doubles(100, exponent))});
  CHECK(FirstDifference(ValuesOf(got[0]), ValuesOf(got[1])) == "");
}

}  // namespace
}  // namespace chorus::testing
