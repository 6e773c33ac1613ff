#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

// The harness fills the padding with ones in every bit.
absl::StatusOr<Literals> Run(std::string_view entry, const Literals& arguments) {
  return Machine({.compiler = kStrict})
      .Run(Cat(R"(HloModule m
    plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
    less { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = pred[] compare(a, b), direction=LT }
    last { a = s32[] parameter(0)  ROOT b = s32[] parameter(1) }
    short { x = s32[<=8] parameter(0)  n = s32[] get-dimension-size(x), dimensions={0}
            five = s32[] constant(5)  ROOT p = pred[] compare(n, five), direction=LT }
    grow { x = s32[<=8] parameter(0)  both = s32[<=16] concatenate(x, x), dimensions={0}
           n = s32[] get-dimension-size(both), dimensions={0}
           front = s32[8] slice(both), slice={[0:8]}
           ROOT y = s32[<=8] set-dimension-size(front, n), dimensions={0} }
    ENTRY main {)",
               entry, "}"),
           arguments);
}

std::string Show(std::string_view entry, const Literals& arguments) {
  return Unwrap(Run(entry, arguments))[0].ToString();
}

std::string Ints(std::vector<int64_t> dims, std::initializer_list<int32_t> values) {
  return Literal::Array<int32_t>(std::move(dims), values).ToString();
}

TEST_CASE("padding reaches no result") {
  const auto of = [](std::string_view root) {
    return Show(Cat("x = s32[<=4,<=5] parameter(0)  zero = s32[] constant(0)  ROOT r = ", root),
                {Literal::Array<int32_t>({2, 3}, {3, 1, 2, 6, 5, 4})});
  };
  CHECK(of("s32[<=4,<=5] negate(x)") == Ints({2, 3}, {-3, -1, -2, -6, -5, -4}));
  CHECK(of("s32[<=5,<=4] transpose(x), dimensions={1,0}") == Ints({3, 2}, {3, 6, 1, 5, 2, 4}));
  CHECK(of("s32[<=5] reduce(x, zero), dimensions={0}, to_apply=plus") == Ints({3}, {9, 6, 6}));
  CHECK(Show("x = s32[<=8] parameter(0)  ten = s32[] constant(10)  ROOT r = s32[] reduce(x, ten), "
             "dimensions={0}, to_apply=plus",
             {Literal::Vector<int32_t>({1, 2})}) == Ints({}, {13}));
  CHECK(of("s32[] reduce(x, zero), dimensions={0,1}, to_apply=last") == Ints({}, {4}));
  CHECK(of("s32[<=4,<=4] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}") ==
        Ints({2, 2}, {14, 31, 31, 77}));
  CHECK(of("s32[<=4,<=5] sort(x), dimensions={1}, to_apply=less") ==
        Ints({2, 3}, {1, 2, 3, 4, 5, 6}));
  CHECK(of("s32[<=20] reshape(x)") == Ints({6}, {3, 1, 2, 6, 5, 4}));
  CHECK(of("s32[<=4,<=10] concatenate(x, x), dimensions={1}") ==
        Ints({2, 6}, {3, 1, 2, 3, 1, 2, 6, 5, 4, 6, 5, 4}));
}

TEST_CASE("sizes may be zero, or lie unaligned after the data") {
  constexpr std::string_view kEntry = "x = s8[<=3] parameter(0)  ROOT r = s32[<=3] convert(x)";
  CHECK(Show(kEntry, {Literal::Vector<int8_t>({})}) == Ints({0}, {}));
  CHECK(Show(kEntry, {Literal::Vector<int8_t>({1, 2, 3})}) == Ints({3}, {1, 2, 3}));
}

TEST_CASE("a loop carries a dynamic array") {
  CHECK(Show("x = s32[<=8] parameter(0)  ROOT r = s32[<=8] while(x), condition=short, body=grow",
             {Literal::Vector<int32_t>({1, 2, 3})}) == Ints({6}, {1, 2, 3, 1, 2, 3}));
}

TEST_CASE("a size beyond its bound is an error") {
  constexpr std::string_view kEntry = R"(n = s32[] parameter(0)  x = s32[4] iota(), iota_dimension=0
    ROOT kept = s32[<=4] set-dimension-size(x, n), dimensions={0})";
  CHECK(Show(kEntry, {Literal::Scalar<int32_t>(4)}) == Ints({4}, {0, 1, 2, 3}));
  REQUIRE_ERROR(Run(kEntry, {Literal::Scalar<int32_t>(5)}), kInvalidArgument,
                "kept has the size 5, but its bound is 4");
  REQUIRE_ERROR(Run(kEntry, {Literal::Scalar<int32_t>(-1)}), kInvalidArgument, "size -1");
}

TEST_CASE("what would mix in padding is refused") {
  REQUIRE_ERROR(Run("x = s32[<=4] parameter(0)  ROOT r = s32[<=4] reverse(x), dimensions={0}", {}),
                kUnimplemented, "reverse");
}

}  // namespace
}  // namespace chorus::testing
