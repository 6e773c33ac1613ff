#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// `root` is an instruction on the parameters x and y.
Literal Apply(const std::string& root, const Literals& arguments) {
  std::string text = "HloModule m\nENTRY main {\n";
  for (size_t i = 0; i < arguments.size(); ++i) {
    text +=
        Cat(i == 0 ? "x" : "y", " = ", arguments[i].shape().ToString(), " parameter(", i, ")\n");
  }
  return Unwrap(Machine().Run(Cat(text, "ROOT r = ", root, "\n}"), arguments))[0];
}

template <class T>
std::vector<T> Values(const Literal& array) {
  return {array.data<T>().begin(), array.data<T>().end()};
}

Literal Typed(ElementType type, std::initializer_list<int8_t> values) {
  const Literal bytes = Literal::Vector<int8_t>(values);
  return {bytes.shape().WithType(type), bytes.buffer()};
}

struct Function {
  const char* name;
  long double (*unary)(long double);
  long double (*binary)(long double, long double) = nullptr;
};

template <class T>
void CheckAgainstLibrary(const Function& function) {
  const std::vector<T> special = {0,    -0.0, 1,   -1,    0.5,  2,     -3,
                                  88.5, -86,  1e6, -3e20, kInf, -kInf, kNan};
  std::vector<T> xs, ys;
  for (T x : special) {
    for (T y : special) xs.push_back(x), ys.push_back(y);
  }
  std::mt19937 random(7);
  std::uniform_real_distribution<T> unit(-1, 1);
  for (int i = 0; i < 3001; ++i) {
    xs.push_back(unit(random) * std::exp2(unit(random) * (i % 3 == 0 ? 30 : 6)));
    ys.push_back(unit(random) * 9);
  }
  Literals arguments = {Literal::Vector<T>(xs), Literal::Vector<T>(ys)};
  const std::vector<T> got = Values<T>(Apply(
      Cat(arguments[0].shape().ToString(), " ", function.name, function.unary ? "(x)" : "(x, y)"),
      arguments));
  std::string wrong;
  for (size_t i = 0; i < xs.size() && wrong.empty(); ++i) {
    const auto want =
        static_cast<T>(function.unary ? function.unary(xs[i]) : function.binary(xs[i], ys[i]));
    const T allowed =
        4 * std::numeric_limits<T>::epsilon() * std::abs(want) + 2 * std::numeric_limits<T>::min();
    const bool right =
        std::isnan(want)
            ? std::isnan(got[i])
            : std::signbit(got[i]) == std::signbit(want) &&
                  (got[i] == want || (std::isfinite(want) && std::abs(got[i] - want) <= allowed));
    if (!right)
      wrong = Cat(function.name, "(", xs[i], ", ", ys[i], ") = ", got[i], ", not ", want, " by ",
                  got[i] / want - 1);
  }
  CHECK(wrong == "");
}

TEMPLATE_TEST_CASE("elementary functions are within a few units of the C library's", "", float,
                   double) {
  const Function functions[] = {{"exponential", expl},
                                {"exponential-minus-one", expm1l},
                                {"exp2", exp2l},
                                {"log", logl},
                                {"log2", log2l},
                                {"log-plus-one", log1pl},
                                {"sine", sinl},
                                {"cosine", cosl},
                                {"tan", tanl},
                                {"tanh", tanhl},
                                {"sinh", sinhl},
                                {"cosh", coshl},
                                {"asin", asinl},
                                {"acos", acosl},
                                {"asinh", asinhl},
                                {"acosh", acoshl},
                                {"atanh", atanhl},
                                {"erf", erfl},
                                {"cbrt", cbrtl},
                                {"round-nearest-afz", roundl},
                                {"round-nearest-even", rintl},
                                {"logistic", [](long double x) { return 1 / (1 + expl(-x)); }},
                                {"power", nullptr, powl},
                                {"atan2", nullptr, atan2l},
                                {"remainder", nullptr, fmodl}};
  for (const Function& function : functions) CheckAgainstLibrary<TestType>(function);
}

TEMPLATE_TEST_CASE("JAX's calls of lgamma and digamma are accurate", "", float, double) {
  std::vector<TestType> xs = {1, 2, 1.0001, 1.9999, 0.5, 9.99, 10, 1e-30, -1e-30, 1e6, 1e30};
  for (int k = -700; k < 700; ++k) xs.push_back(static_cast<TestType>(k * 0.0371 + 0.01));
  const auto on = [](const char* name, const std::vector<TestType>& x) {
    const Literal array = Literal::Vector<TestType>(x);
    return Values<TestType>(Apply(
        Cat(array.shape().ToString(), " custom-call(x), custom_call_target=\"cpu_", name, "_ffi\""),
        {array}));
  };
  const std::vector<TestType> logs = on("lgamma", xs), slopes = on("digamma", xs);
  const double allowed = 8 * std::numeric_limits<TestType>::epsilon();
  for (size_t i = 0; i < xs.size(); ++i) {
    // The recurrence leads far enough for two terms of the asymptotic series.
    long double z = xs[i], slope = 0;
    while (z < 1000) slope -= 1 / z++;
    slope += logl(z) - 1 / (2 * z) - 1 / (12 * z * z) + 1 / (120 * z * z * z * z);
    const long double log = lgammal(xs[i]);
    CAPTURE(xs[i]);
    CHECK(std::abs(logs[i] - log) <= allowed * std::max(std::abs(log), xs[i] < 0 ? 1.0L : 0.0L));
    CHECK(std::abs(slopes[i] - slope) <= allowed * std::max(std::abs(slope), 1.0L));
  }
  const std::vector<TestType> poles = {0, -0.0, -3, kInf, -kInf};
  CHECK(on("lgamma", poles) == std::vector<TestType>(5, kInf));
  const std::vector<TestType> steep = on("digamma", poles);
  CHECK(std::vector{steep[0], steep[1], steep[3]} == std::vector<TestType>{-kInf, kInf, kInf});
  CHECK((std::isnan(steep[2]) && std::isnan(steep[4])));
}

TEST_CASE("integer arithmetic is total") {
  constexpr int32_t kMin = std::numeric_limits<int32_t>::min();
  const Literals xy = {Literal::Vector<int32_t>({kMin, 7, -7, -1, 2}),
                       Literal::Vector<int32_t>({-1, 0, 2, 33, 10})};
  const auto on = [&](const char* name) {
    return Values<int32_t>(Apply(Cat("s32[5] ", name, "(x, y)"), xy));
  };
  CHECK(on("divide") == std::vector{kMin, -1, -3, 0, 0});
  CHECK(on("remainder") == std::vector{0, 7, -1, -1, 2});
  CHECK(on("shift-left") == std::vector{0, 7, -28, 0, 2048});
  CHECK(on("shift-right-arithmetic") == std::vector{-1, 7, -2, -1, 0});
  CHECK(on("shift-right-logical") == std::vector{0, 7, 0x3ffffffe, 0, 0});
  CHECK(on("power") == std::vector{0, 1, 49, -1, 1024});
}

TEMPLATE_TEST_CASE("vectors of integers are divided exactly", "", int8_t, uint16_t, int32_t,
                   uint32_t) {
  std::mt19937 random(1);
  std::vector<TestType> x, y, quotients, remainders;
  while (x.size() < 1000) {
    // A dividend next to a multiple is the hardest to round.
    const int64_t divisor = static_cast<TestType>(random() >> random() % 32);
    if (divisor == 0) continue;
    const int64_t multiple = static_cast<TestType>(random()) / divisor * divisor;
    const int64_t dividend = static_cast<TestType>(multiple + random() % 3 - 1);
    x.push_back(static_cast<TestType>(dividend));
    y.push_back(static_cast<TestType>(divisor));
    quotients.push_back(static_cast<TestType>(dividend / divisor));
    remainders.push_back(static_cast<TestType>(dividend % divisor));
  }
  const Literals xy = {Literal::Array<TestType>({1000}, x), Literal::Array<TestType>({1000}, y)};
  CHECK(Values<TestType>(Apply(xy[0].shape().ToString() + " divide(x, y)", xy)) == quotients);
  CHECK(Values<TestType>(Apply(xy[0].shape().ToString() + " remainder(x, y)", xy)) == remainders);
}

TEST_CASE("conversions to integers saturate") {
  const Literals x = {Literal::Vector<float>({kNan, kInf, -kInf, 3e9, -1.9, 200.5})};
  CHECK(Values<int32_t>(Apply("s32[6] convert(x)", x)) ==
        std::vector{0, INT32_MAX, INT32_MIN, INT32_MAX, -1, 200});
  CHECK(Values<uint8_t>(Apply("u8[6] convert(x)", x)) ==
        std::vector<uint8_t>{0, 255, 0, 255, 0, 200});
  CHECK(Values<uint32_t>(Apply("u32[6] convert(x)", x)) ==
        std::vector<uint32_t>{0, UINT32_MAX, 0, 3000000000, 0, 200});
  CHECK(Values<int8_t>(Apply("s4[6] convert(x)", x)) == std::vector<int8_t>{0, 7, -8, 7, -1, 7});
}

TEST_CASE("bf16 rounds to even and keeps NaN") {
  const Literal bits = Literal::Vector<uint32_t>({0x3f808000, 0x3f818000, 0x7f7fffff, 0x7f800001});
  const Literals x = {{Shape(ElementType::kF32, {4}), bits.buffer()}};
  CHECK(Values<uint16_t>(Apply("bf16[4] convert(x)", x)) ==
        std::vector<uint16_t>{0x3f80, 0x3f82, 0x7f80, 0x7fc0});
}

TEST_CASE("packed integers wrap, and move at any offset") {
  const Literals xy = {Typed(ElementType::kS4, {7, -8, 3, -1, 5}),
                       Typed(ElementType::kS4, {1, -1, 3, 2, 0})};
  const auto on = [&](const char* root) { return Values<int8_t>(Apply(root, xy)); };
  CHECK(on("s4[5] add(x, y)") == std::vector<int8_t>{-8, 7, 6, 1, 5});
  CHECK(on("s4[5] shift-right-logical(x, y)") == std::vector<int8_t>{3, 0, 0, 3, 5});
  CHECK(on("s4[5] popcnt(x)") == std::vector<int8_t>{3, 1, 2, 4, 2});
  CHECK(on("s4[3] slice(x), slice={[1:4]}") == std::vector<int8_t>{-8, 3, -1});
  CHECK(on("s4[10] concatenate(x, y), dimensions={0}") ==
        std::vector<int8_t>{7, -8, 3, -1, 5, 1, -1, 3, 2, 0});
  CHECK(on("s2[5] convert(x)") == std::vector<int8_t>{-1, 0, -1, -1, 1});
  CHECK(on("(s4[2], s32[2]) topk(x), k=2") == std::vector<int8_t>{7, 5});
  CHECK(Values<uint8_t>(Apply("u4[1,2] bitcast-convert(x)", {Literal::Vector<uint8_t>({0x21})})) ==
        std::vector<uint8_t>{1, 2});
}

TEMPLATE_TEST_CASE("a large transpose moves every element", "", int32_t, int64_t) {
  const auto [rows, columns] = GENERATE(table<int, int>({{16, 128}, {67, 261}, {300, 19}}));
  std::vector<TestType> values(static_cast<size_t>(rows) * 3 * columns), want;
  std::iota(values.begin(), values.end(), -5);
  for (int c = 0; c < columns; ++c) {
    for (int k = 0; k < 3 * rows; ++k)
      want.push_back(values[(k % rows * 3 + k / rows) * columns + c]);
  }
  const Literal got = Apply(
      Cat(Shape::Of<TestType>({columns, 3, rows}).ToString(), " transpose(x), dimensions={2,1,0}"),
      {Literal::Array<TestType>({rows, 3, columns}, values)});
  CHECK((Values<TestType>(got) == want));
}

TEST_CASE("sums of products of bytes are exact at any depth") {
  const int depth = GENERATE(1023, 40001);
  const std::vector<int8_t> values(static_cast<size_t>(depth) * 2, 127);
  CHECK(Values<int32_t>(Apply(
            "s32[2,2] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
            {Literal::Array<int8_t>({2, depth}, values)})) == std::vector(4, 127 * 127 * depth));
}

TEST_CASE("instructions that JAX does not export for CPUs") {
  const Literals results = Unwrap(Machine({.compiler = kStrict}).Run(R"(HloModule m
    scaled { a = f32[] parameter(0)  b = f32[] parameter(1)  ten = f32[] constant(10)
             m = f32[] multiply(a, ten)  ROOT s = f32[] add(m, b) }
    ENTRY main {
      x = f32[1,4,1] iota(), iota_dimension=1
      k = f32[2,1,1] constant({{{1}}, {{100}}})
      c = f32[1,3,1] convolution(x, k), window={size=2 rhs_reversal=1}, dim_labels=b0f_0io->b0f
      m = f32[1,4,1] map(x, x), dimensions={0,1,2}, to_apply=scaled
      o = f32[1] constant({4})
      n = f32[1,4,1] batch-norm-inference(x, o, o, o, o), epsilon=0, feature_index=2
      a = f32[2,2] constant({{4, 99}, {2, 10}})
      l = f32[2,2] cholesky(a), lower=true
      t = f32[2,2] triangular-solve(l, l), left_side=true, lower=true
      ROOT r = (f32[1,3,1], f32[1,4,1], f32[1,4,1], f32[2,2], f32[2,2]) tuple(c, m, n, l, t)
    })"));
  CHECK(Values<float>(results[0]) == std::vector<float>{1, 102, 203});
  CHECK(Values<float>(results[1]) == std::vector<float>{0, 11, 22, 33});
  CHECK(Values<float>(results[2]) == std::vector<float>{-4, -2, 0, 2});
  CHECK(Values<float>(results[3]) == std::vector<float>{2, 0, 1, 3});
  CHECK(Values<float>(results[4]) == std::vector<float>{1, 0, 0, 1});
}

TEST_CASE("a reduction counts its initial value once") {
  const std::vector<float> ones(100003, 1);
  const Literals results = Unwrap(Machine().Run(R"(HloModule m
    plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] add(a, b) }
    disguised { a = f32[] parameter(0)  b = f32[] parameter(1)  n = f32[] negate(b)
                ROOT s = f32[] subtract(a, n) }
    ENTRY main {
      x = f32[100003] parameter(0)
      zero = f32[] constant(0)
      ten = f32[] constant(10)
      a = f32[] reduce(x, zero), dimensions={0}, to_apply=plus
      b = f32[] reduce(x, ten), dimensions={0}, to_apply=plus
      c = f32[] reduce(x, ten), dimensions={0}, to_apply=disguised
      ROOT r = (f32[], f32[], f32[]) tuple(a, b, c)
    })",
                                                {Literal::Vector<float>(ones)}));
  CHECK(results[0].AsDouble() == 100003);
  CHECK(results[1].AsDouble() == 100013);
  CHECK(results[2].AsDouble() == 100013);
}

TEST_CASE("sorts are stable, with a key or with any comparator") {
  const std::string order = GENERATE("ROOT less = pred[] compare(a, b), direction=GT",
                                     "d = s32[] subtract(b, a)  z = s32[] constant(0)  ROOT less = "
                                     "pred[] compare(d, z), direction=LT");
  const int length = GENERATE(1, 9, 700);
  std::mt19937 random(length);
  std::vector<int32_t> keys(static_cast<size_t>(length) * 3);
  for (int32_t& key : keys) key = static_cast<int32_t>(random() % 600) - 300;
  const std::string shape = Cat("s32[", length, ",3]");
  const Literals results =
      Unwrap(Machine().Run(Cat("HloModule m\norder { a = s32[] parameter(0)  b = s32[] "
                               "parameter(1)  c = s32[] parameter(2)  e = s32[] parameter(3) ",
                               order, " }\nENTRY main { x = ", shape, " parameter(0)  i = ", shape,
                               " iota(), iota_dimension=0\nROOT r = (", shape, ", ", shape,
                               ") sort(x, i), dimensions={0}, to_apply=order }"),
                           {Literal::Array<int32_t>({length, 3}, keys)}));
  for (int column = 0; column < 3; ++column) {
    std::vector<int32_t> want(length), got(length);
    for (int i = 0; i < length; ++i)
      want[i] = i, got[i] = results[1].data<int32_t>()[i * 3 + column];
    std::stable_sort(want.begin(), want.end(),
                     [&](int a, int b) { return keys[a * 3 + column] > keys[b * 3 + column]; });
    CHECK(got == want);
  }
}

}  // namespace
}  // namespace chorus::testing
