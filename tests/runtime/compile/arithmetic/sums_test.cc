// Long sums of one number, for which the errors of a sum in order all lean the same way.

#include <absl/strings/str_replace.h>

#include <cmath>
#include <random>

#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using enum ElementType;

double WorstError(const Doubles& got, const std::vector<long double>& want) {
  REQUIRE(got.size() == want.size());
  long double worst = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    const long double error = got[i] == want[i] ? 0 : std::abs(got[i] / want[i] - 1);
    worst = error <= worst ? worst : error;
    if (std::isnan(error)) return NAN;
  }
  return static_cast<double>(worst);
}

// A sum of 16-bit numbers is rounded to 16 bits only once.
double Allowed(ElementType type) { return Epsilon(type) * (BitWidth(type) == 16 ? 0.6 : 100); }

TEST_CASE("the error of a sum does not grow with its length") {
  const ElementType type = GENERATE(kF32, kF64, kBF16);
  // Each has `terms` in the last element of its result.
  const auto [entry, terms] = GENERATE(table<std::string, int>({
      {"ROOT r = $[] reduce(long, five), dimensions={0}, to_apply=plus", 300006},
      {"ROOT r = $[3] reduce(tall, zero), dimensions={0}, to_apply=plus", 100002},
      {R"(cube = $[42,2381,3] reshape(long)
          ROOT r = $[3] reduce(cube, zero), dimensions={0,1}, to_apply=plus)",
       100002},
      {"ROOT r = $[3] reduce-window(long, zero), window={size=100002 stride=100002}, to_apply=plus",
       100002},
      {"ROOT r = $[300006] reduce-window(long, zero), window={size=300006 pad=300005_0}, "
       "to_apply=plus",
       300006},
      {R"(ones = $[100002] broadcast(one), dimensions={}
          ROOT r = $[3] dot(ones, tall), lhs_contracting_dims={0}, rhs_contracting_dims={0})",
       100002},
      {R"(ones = $[100002,2] broadcast(one), dimensions={}
          ROOT r = $[2,3] dot(ones, tall), lhs_contracting_dims={0}, rhs_contracting_dims={0})",
       100002},
      {R"(ones = $[100002,80] broadcast(one), dimensions={}
          ROOT r = $[3,80] dot(tall, ones), lhs_contracting_dims={0}, rhs_contracting_dims={0})",
       100002},
      {R"(rows = $[18,16667] reshape(long)
          ones = $[16667,2] broadcast(one), dimensions={}
          ROOT r = $[18,2] dot(rows, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
       16667},
      {R"(rows = $[18,16667] reshape(long)
          ones = $[16667] broadcast(one), dimensions={}
          ROOT r = $[18] dot(rows, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0})",
       16667},
      {R"(columns = $[16667,18] reshape(long)
          ones = $[16667] broadcast(one), dimensions={}
          ROOT r = $[18] dot(ones, columns), lhs_contracting_dims={0}, rhs_contracting_dims={0})",
       16667},
      {R"(both = ($[], $[]) reduce(long, long, zero, zero), dimensions={0}, to_apply=plus_twice
          ROOT r = $[] get-tuple-element(both), index=1)",
       300006},
  }));
  CAPTURE(entry, Name(type));
  const Literal tenth = Floats(type, {}, {0.1});
  const Doubles got = ValuesOf(RunEntry(Cat(R"(
      zero = $[] constant(0)  one = $[] constant(1)  five = $[] constant(5)
      repeated = $[300006] broadcast(x), dimensions={}
      long = $[300006] opt-barrier(repeated)
      tall = $[100002,3] reshape(long)
      )",
                                            entry),
                                        {tenth}, R"(plus_twice {
      a = $[] parameter(0)  b = $[] parameter(1)  c = $[] parameter(2)  d = $[] parameter(3)
      e = $[] add(a, c)  f = $[] add(d, b)  ROOT r = ($[], $[]) tuple(e, f) })")[0]);
  const int initial = entry.find("five") == std::string::npos ? 0 : 5;
  CHECK(WorstError({got.back()}, {static_cast<long double>(tenth.AsDouble()) * terms + initial}) <
        Allowed(type));
}

TEST_CASE("the error of any reducer that adds does not grow with its length") {
  const ElementType type = GENERATE(kF32, kF64, kBF16);
  const bool reversed = GENERATE(false, true);
  CAPTURE(Name(type), reversed);
  const Literal tenths = Floats(type, {20011}, Doubles(20011, 0.1));
  const std::vector<Literal> got =
      RunEntry(Cat(R"(
      zero = $[] constant(0)
      a = $[] reduce(x, zero), dimensions={0}, to_apply=disguised
      b = $[] reduce(x, zero), dimensions={0}, to_apply=through_f64
      c = ($[], $[]) reduce(x, x, zero, zero), dimensions={0}, to_apply=sum_and_choice
      sum = $[] get-tuple-element(c), index=0
      d = $[20011] reduce-window(x, zero), window={size=20011 pad=)",
                   reversed ? "0_20010" : "20010_0", R"(}, to_apply=disguised
      ROOT r = ($[], $[], $[], $[20011]) tuple(a, b, sum, d))"),
               {tenths}, R"(
      disguised { a = $[] parameter(0)  b = $[] parameter(1)  n = $[] negate(b)  ROOT s = $[] subtract(a, n) }
      through_f64 {
        a = $[] parameter(0)  b = $[] parameter(1)  c = f64[] convert(a)  d = f64[] convert(b)
        e = f64[] add(c, d)  ROOT s = $[] convert(e) }
      sum_and_choice {
        a = $[] parameter(0)  b = $[] parameter(1)  c = $[] parameter(2)  d = $[] parameter(3)
        sum = $[] add(a, c)  more = pred[] compare(b, d), direction=GT  best = $[] select(more, b, d)
        ROOT r = ($[], $[]) tuple(sum, best) })");
  const long double tenth = tenths.AsDouble();
  CHECK(WorstError({got[0].AsDouble(), got[1].AsDouble(), got[2].AsDouble()},
                   std::vector(3, tenth * 20011)) < Allowed(type));
  std::vector<long double> prefixes;
  for (int k = 0; k < 20011; ++k) prefixes.push_back(tenth * (reversed ? 20011 - k : k + 1));
  CHECK(WorstError(ValuesOf(got[3]), prefixes) < Allowed(type));
}

TEST_CASE("a reducer that rounds but does not commute keeps the order of its terms") {
  // Each term is the function v -> x v + y, and the reducer composes two of them.
  Doubles x, y, want(3);
  std::mt19937 random(5);
  for (int k = 0; k < 7 * 3 * 43; ++k) {
    x.push_back(random() % 2 == 0 ? 1 : -1);
    y.push_back(static_cast<double>(random() % 9));
    want[k / 43 % 3] = x[k] * want[k / 43 % 3] + y[k];
  }
  const std::vector<Literal> got =
      RunEntry(R"(
      one = f32[] constant(1)  zero = f32[] constant(0)
      ROOT r = (f32[3], f32[3]) reduce(x, y, one, zero), dimensions={0,2}, to_apply=compose)",
               {Floats(kF32, {7, 3, 43}, x), Floats(kF32, {7, 3, 43}, y)}, R"(compose {
      a = f32[] parameter(0)  b = f32[] parameter(1)  c = f32[] parameter(2)  d = f32[] parameter(3)
      slope = f32[] multiply(a, c)  scaled = f32[] multiply(b, c)  offset = f32[] add(scaled, d)
      ROOT r = (f32[], f32[]) tuple(slope, offset) })");
  CHECK(ValuesOf(got[1]) == want);
}

TEST_CASE("a sum that is computed again in a branch or behind a barrier has the same bits") {
  const auto [rows, terms] =
      GENERATE(table<int, int>({{64, 3}, {64, 8}, {37, 19}, {16, 100}, {9, 1500}}));
  const std::string sum = GENERATE("reduce(@, zero), dimensions={1}, to_apply=plus",
                                   "dot(@, @), lhs_batch_dims={0}, rhs_batch_dims={0}, "
                                   "lhs_contracting_dims={1}, rhs_contracting_dims={1}");
  std::mt19937 random(terms);
  Doubles x(static_cast<size_t>(rows) * terms);
  for (double& value : x) value = std::normal_distribution()(random);
  // The sums are taken of a transposed array, of one in memory, and inside a larger kernel.
  const auto text = [&, rows = rows, terms = terms](const std::string& instructions) {
    return absl::StrReplaceAll(instructions, {{"ROWS", Cat(rows)},
                                              {"TERMS", Cat(terms)},
                                              {"SUM(a)", absl::StrReplaceAll(sum, {{"@", "a"}})},
                                              {"SUM(b)", absl::StrReplaceAll(sum, {{"@", "b"}})}});
  };
  const std::vector<Literal> got =
      RunEntry(text(R"(
      zero = f32[] constant(0)
      a = f32[ROWS,TERMS] transpose(x), dimensions={1,0}
      first = f32[ROWS] SUM(a)
      again = f32[TERMS,ROWS] opt-barrier(x)
      other = f32[ROWS,TERMS] transpose(again), dimensions={1,0}
      b = f32[ROWS,TERMS] opt-barrier(other)
      second = f32[ROWS] SUM(b)
      third = f32[ROWS,40] conditional(y, b), branch_computations={branch}
      ROOT r = (f32[ROWS], f32[ROWS], f32[ROWS,40]) tuple(first, second, third))"),
               {Floats(kF32, {terms, rows}, x), Literal::Scalar<int32_t>(0)}, text(R"(branch {
      a = f32[ROWS,TERMS] parameter(0)  zero = f32[] constant(0)
      sums = f32[ROWS] SUM(a)
      ROOT r = f32[ROWS,40] broadcast(sums), dimensions={0} })"));
  CHECK(got[0] == got[1]);
  Doubles third;
  for (int row = 0; row < rows; ++row) third.push_back(got[2].AsDouble(row * 40));
  CHECK(FirstDifference(third, ValuesOf(got[0])) == "");
}

TEST_CASE("a scatter leaves alone what it does not update") {
  const Literal table = Literal::Vector<float>({1e-40, -0.0, 0});
  const Literal got = RunEntry(R"(
      one = f32[] constant(1)  ones = f32[300] broadcast(one), dimensions={}
      ROOT r = f32[3] scatter(x, y, ones), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus)",
                               {table, Literal::Vector<int32_t>(std::vector<int32_t>(300, 2))})[0];
  CHECK(got == Literal::Vector<float>({1e-40, -0.0, 300}));
}

TEST_CASE("the error of a scatter does not grow with the updates that meet") {
  const ElementType type = GENERATE(from_range(kFloatTypes));
  // In the second and third, the table is much larger than the updates.
  const auto [bins, updates, width] =
      GENERATE(table<int, int, int>({{3, 30000, 2}, {9000, 100, 3}, {400000, 5000, 1}}));
  const bool subtracts = GENERATE(false, true);
  CAPTURE(Name(type), bins, subtracts);
  std::mt19937 random(bins);
  const double tenth = Rounded(type, subtracts ? -0.1 : 0.1);
  std::vector<int32_t> indices(updates);
  std::vector<int> counts(bins);
  for (int32_t& index : indices) {
    index = std::array{0, 0, 0, 0, 0, 2, bins - 1, -1, bins}[random() % 9];
    if (index >= 0 && index < bins) ++counts[index];
  }
  const Literal got = RunEntry(
      Cat("one = $[] constant(1)\n", "table = $[", width, ",", bins,
          "] broadcast(one), dimensions={}\n", "updates = $[", width, ",", updates,
          "] broadcast(x), dimensions={}\n", "ROOT r = $[", width, ",", bins,
          "] scatter(table, y, updates), update_window_dims={0}, ",
          "inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, index_vector_dim=1, ",
          "to_apply=", subtracts ? "minus" : "plus"),
      {Floats(type, {}, {tenth}), Literal::Vector<int32_t>(indices)},
      "minus { a = $[] parameter(0)  b = $[] parameter(1)  ROOT c = $[] subtract(a, b) }")[0];
  std::vector<long double> want;
  for (int i = 0; i < width * bins; ++i)
    want.push_back(1 + std::abs(tenth) * 1.0L * counts[i % bins]);
  CHECK(WorstError(ValuesOf(got), want) < Allowed(type));
}

TEST_CASE("a scatter of 16-bit sums keeps batches, components and straddling windows apart") {
  const int window = GENERATE(1, 2);
  // Each of two batches has four windows, at a row and a column.
  const std::vector<uint8_t> indices = {1, 2, 1, 2, 2, 1, 1, 3, /**/ 1, 2, 40, 0, 0, 0, 1, 2};
  Doubles want(2 * 30 * 30, 256);
  for (int k = 0; k < 8; ++k) {
    for (int j = 0; indices[2 * k] < 30 && j < window; ++j) {
      want[(k / 4 * 30 + indices[2 * k]) * 30 + indices[2 * k + 1] + j] += 1;
    }
  }
  for (double& value : want) value = Rounded(kBF16, value);
  const Literal got = RunEntry(
      Cat("one = $[] constant(1)\nupdates = $[2,4,", window, "] broadcast(one), dimensions={}\n",
          "ROOT r = $[2,30,30] scatter(x, y, updates), update_window_dims={2}, ",
          "inserted_window_dims={1}, scatter_dims_to_operand_dims={1,2}, input_batching_dims={0}, ",
          "scatter_indices_batching_dims={0}, index_vector_dim=2, to_apply=plus"),
      {Floats(kBF16, {2, 30, 30}, Doubles(want.size(), 256)),
       Literal::Array<uint8_t>({2, 4, 2}, indices)})[0];
  CHECK(FirstDifference(ValuesOf(got), want) == "");
}

TEST_CASE("the gradient of pooling is summed in f32") {
  Doubles x(599);
  x[299] = 1;
  const Literal got = RunEntry(R"(
      zero = $[] constant(0)
      ROOT r = $[599] select-and-scatter(x, y, zero), window={size=300}, select=at_least, scatter=plus)",
                               {Floats(kBF16, {599}, x), Floats(kBF16, {300}, Doubles(300, 1))},
                               "at_least { a = $[] parameter(0)  b = $[] parameter(1)  ROOT c = "
                               "pred[] compare(a, b), direction=GE }")[0];
  CHECK(got.AsDouble(299) == 300);
}

TEST_CASE("an infinite term leaves a long sum infinite") {
  Doubles x(5000, 1);
  x[7] = INFINITY;
  const std::vector<Literal> got =
      RunEntry(R"(
      zero = f64[] constant(0)
      prefixes = f64[5000] reduce-window(x, zero), window={size=5000 pad=4999_0}, to_apply=plus
      table = f64[2] broadcast(zero), dimensions={}
      bins = f64[2] scatter(table, y, x), update_window_dims={}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus
      ROOT r = (f64[5000], f64[2]) tuple(prefixes, bins))",
               {Floats(kF64, {5000}, x), Literal::Vector<int32_t>(std::vector<int32_t>(5000))});
  CHECK(FirstDifference({got[0].AsDouble(6), got[0].AsDouble(4999)}, {7, INFINITY}) == "");
  CHECK(FirstDifference(ValuesOf(got[1]), {INFINITY, 0}) == "");
}

}  // namespace
}  // namespace chorus::testing
