// NaNs, infinities, the two zeros, and ties.

#include <algorithm>
#include <cmath>
#include <random>

#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using enum ElementType;

TEST_CASE("adding zero makes a negative zero positive") {
  const Literal got = RunEntry(R"(
    zero = f32[] constant(0)
    zeros = f32[2] broadcast(zero), dimensions={}
    ROOT r = f32[2] add(x, zeros))",
                               {Floats(kF32, {2}, {-0.0, 2})})[0];
  CHECK(FirstDifference(ValuesOf(got), {0.0, 2}) == "");
}

TEST_CASE("reductions tell the two zeros apart") {
  const int length = GENERATE(2, 37, 3001);
  const int position = GENERATE_COPY(0, length / 2, length - 1);
  Doubles x(length, -0.0), y(length, 0.0);
  std::swap(x[position], y[position]);
  const std::vector<Literal> got = RunEntry(R"(
    low = f32[] constant(-inf)
    high = f32[] constant(inf)
    nothing = f32[] constant(-0)
    a = f32[] reduce(x, low), dimensions={0}, to_apply=larger
    b = f32[] reduce(y, high), dimensions={0}, to_apply=smaller
    c = f32[] reduce(z, nothing), dimensions={0}, to_apply=plus
    ROOT r = (f32[], f32[], f32[]) tuple(a, b, c))",
                                            {Floats(kF32, {length}, x), Floats(kF32, {length}, y),
                                             Floats(kF32, {length}, Doubles(length, -0.0))});
  CHECK(FirstDifference({got[0].AsDouble(), got[1].AsDouble(), got[2].AsDouble()},
                        {0.0, -0.0, -0.0}) == "");
}

// A reducer of values a and b, with their positions i and j, and the same in C++.
struct PositionReducer {
  const char* instructions;
  bool (*keeps_first)(double a, double b);
};

constexpr PositionReducer kPositionReducers[] = {
    // JAX's argmax.
    {R"(gt = pred[] compare(a, b), direction=GT
        nan = pred[] compare(a, a), direction=NE
        wins = pred[] or(gt, nan)
        eq = pred[] compare(a, b), direction=EQ
        earlier = pred[] compare(i, j), direction=LT
        tie = pred[] and(eq, earlier)
        keeps = pred[] or(wins, tie))",
     [](double a, double b) { return a >= b || std::isnan(a); }},
    // The last of the largest, where a NaN makes it start again.
    {R"(wins = pred[] compare(a, b), direction=GT
        keeps = pred[] compare(a, b), direction=GT)",
     [](double a, double b) { return a > b; }}};

TEST_CASE("a reducer that does not commute gives the answer of the program's order") {
  const PositionReducer& reducer = kPositionReducers[GENERATE(0, 1)];
  const auto [rows, length] = GENERATE(table<int, int>({{3, 8}, {5, 101}, {40, 33}, {1, 9000}}));
  const int nans = GENERATE(0, 3);
  std::mt19937 random(length);
  Doubles x, want;
  for (int row = 0; row < rows; ++row) {
    Doubles own(length);
    for (double& value : own) value = static_cast<double>(random() % 4);
    for (int k = 0; k < nans; ++k) own[random() % length] = NAN;
    int best = 0;
    for (int k = 1; k < length; ++k) best = reducer.keeps_first(own[best], own[k]) ? best : k;
    x.insert(x.end(), own.begin(), own.end());
    want.push_back(best);
  }
  const Literal got =
      RunEntry(Cat("positions = s32[", rows, ",", length, "] iota(), iota_dimension=1\n",
                   "low = f32[] constant(-inf)\n zero = s32[] constant(0)\n", "both = (f32[", rows,
                   "], s32[", rows, "]) reduce(x, positions, low, zero), ",
                   "dimensions={1}, to_apply=choose\n", "ROOT r = s32[", rows,
                   "] get-tuple-element(both), index=1"),
               {Floats(kF32, {rows, length}, x)},
               Cat(R"(choose {
        a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
        )",
                   reducer.instructions, R"(
        value = f32[] select(wins, a, b)
        position = s32[] select(keeps, i, j)
        ROOT both = (f32[], s32[]) tuple(value, position) })"))[0];
  CHECK(FirstDifference(ValuesOf(got), want) == "");
}

TEST_CASE("a scan keeps the order of its reducer's operands") {
  const bool reversed = GENERATE(false, true);
  Doubles x(70), want;
  x[3] = 1, x[40] = 2, x[66] = 3;
  for (int k = 0; k < 70; ++k) {
    want.push_back(reversed ? (k <= 66 ? 3 : 0) : k >= 66 ? 3 : k >= 40 ? 2 : k >= 3 ? 1 : 0);
  }
  const Literal got = RunEntry(
      Cat("zero = f32[] constant(0)\nROOT r = f32[70] reduce-window(x, zero), window={size=70 pad=",
          reversed ? "0_69" : "69_0", "}, to_apply=last_nonzero"),
      {Floats(kF32, {70}, x)}, R"(last_nonzero {
        a = f32[] parameter(0)  b = f32[] parameter(1)  zero = f32[] constant(0)
        is_zero = pred[] compare(b, zero), direction=EQ
        ROOT r = f32[] select(is_zero, a, b) })")[0];
  CHECK(FirstDifference(ValuesOf(got), want) == "");
}

TEST_CASE("a sort follows its comparison's order") {
  const auto [order, want] =
      GENERATE(table<std::string, Doubles>({{"type=TOTALORDER", {3, 5, 2, 1, 4, 0}},
                                            {"order=TOTAL", {3, 5, 2, 1, 4, 0}},
                                            {"order=WEAK", {5, 1, 2, 4, 0, 3}}}));
  const std::vector<Literal> got = RunEntry(
      R"(positions = s32[6] iota(), iota_dimension=0
         ROOT r = (f32[6], s32[6]) sort(x, positions), dimensions={0}, is_stable=true, to_apply=less)",
      {Literal::Vector<float>({NAN, 0.0, -0.0, -NAN, INFINITY, -1})},
      Cat(R"(less {
        a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
        ROOT r = pred[] compare(a, b), direction=LT, )",
          order, " }"));
  CHECK(ValuesOf(got[1]) == want);
}

// Square images with their features last, and square windows.
struct Convolution {
  int image, window, stride, pad, dilation, in, out;

  int size() const { return ((image - 1) * dilation + 1 + 2 * pad - window) / stride + 1; }
  std::string Text() const {
    const auto twice = [](const auto& x) { return Cat(x, "x", x); };
    return Cat("ROOT r = $[1,", size(), ",", size(), ",", out,
               "] convolution(x, y), window={size=", twice(window), " stride=", twice(stride),
               " pad=", twice(Cat(pad, "_", pad)), " lhs_dilate=", twice(dilation),
               "}, dim_labels=b01f_01io->b01f");
  }
  // The input that a tap reads, or -1.
  int Source(int position, int tap) const {
    const int x = position * stride + tap - pad;
    return x >= 0 && x % dilation == 0 && x / dilation < image ? x / dilation : -1;
  }
  Doubles Results(const Doubles& x, const Doubles& weights) const {
    Doubles results(static_cast<size_t>(size()) * size() * out);
    for (int i = 0; i < std::ssize(results); ++i) {
      for (int tap = 0; tap < window * window; ++tap) {
        const int row = Source(i / out / size(), tap / window),
                  column = Source(i / out % size(), tap % window);
        for (int k = 0; row >= 0 && column >= 0 && k < in; ++k) {
          results[i] +=
              x[(row * image + column) * in + k] * weights[(tap * in + k) * out + i % out];
        }
      }
    }
    return results;
  }
};

TEST_CASE("what is not finite reaches only the results of a convolution that depend on it") {
  const Convolution c =
      GENERATE(Convolution{7, 3, 1, 1, 1, 4, 9}, Convolution{5, 3, 1, 2, 2, 4, 8},
               Convolution{4, 4, 1, 3, 3, 3, 6}, Convolution{5, 1, 1, 0, 2, 16, 8},
               Convolution{6, 3, 2, 1, 3, 5, 7}, Convolution{6, 3, 1, 1, 1, 64, 3},
               Convolution{9, 9, 1, 1, 1, 3, 8}, Convolution{3, 2, 1, 1, 2, 1, 1},
               Convolution{13, 3, 1, 1, 1, 32, 32}, Convolution{5, 3, 2, 1, 1, 128, 8});
  const ElementType type = GENERATE(kF32, kF64);
  const bool in_weights = GENERATE(false, true);
  const double special = GENERATE(NAN, INFINITY);
  CAPTURE(c.Text(), in_weights, special);
  std::mt19937 random(c.image);
  Doubles x(static_cast<size_t>(c.image) * c.image * c.in),
      weights(static_cast<size_t>(c.window) * c.window * c.in * c.out);
  for (Doubles* array : {&x, &weights}) {
    for (double& value : *array) value = static_cast<double>(1 + random() % 3);
  }
  (in_weights ? weights[0] : x[x.size() / 2]) = special;
  const Literal got =
      RunEntry(c.Text(), {Floats(type, {1, c.image, c.image, c.in}, x),
                          Floats(type, {c.window, c.window, c.in, c.out}, weights)})[0];
  CHECK(FirstDifference(ValuesOf(got), c.Results(x, weights)) == "");
}

}  // namespace
}  // namespace chorus::testing
