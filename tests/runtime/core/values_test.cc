#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "chorus/runtime/core/half.h"
#include "chorus/runtime/core/literal.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using enum ElementType;

TEST_CASE("shapes know their sizes on the host and on a device") {
  CHECK(Shape(kF32, {4, 3}).WithDynamicDim(0).device_bytes() == 56);
  const Shape tuple =
      Shape::Tuple({Shape(kS4, {3}), Shape::Tuple({Shape::Token(), Shape(kU2, {5})}), Shape()});
  CHECK(tuple.host_bytes() == 8);
  CHECK(tuple.device_bytes() == 4);
  CHECK(tuple.leaf_count() == 3);
  CHECK(tuple.ToString() == "(s4[3], (token[], u2[5]), ())");
  CHECK(tuple.WithLeaves(tuple.Leaves()) == tuple);
}

TEST_CASE("layouts count for equality but not for compatibility") {
  const Shape rows(kF32, {2, 3});
  const Shape columns = rows.WithLayout({0, 1});
  CHECK(columns.ToString() == "f32[2,3]{0,1}");
  CHECK((columns != rows && columns.Compatible(rows) && columns.WithoutLayout() == rows));
  CHECK(!rows.WithDynamicDim(1).Compatible(rows));
  CHECK(rows.WithDynamicDim(1).AtBounds() == rows);
}

TEST_CASE("a shape over a limit is invalid, without overflowing") {
  REQUIRE_ERROR(Shape(kF32, {INT64_MAX, INT64_MAX, 0}).Validate(), kInvalidArgument, "2^56");
  REQUIRE_ERROR(Shape(kF32, std::vector<int64_t>(65, 1)).Validate(), kInvalidArgument, "rank");
  REQUIRE_ERROR(Shape(kF32, {2, 2}).WithLayout({0, 0}).Validate(), kInvalidArgument, "layout");
  REQUIRE_ERROR(Shape(kU8, {1LL << 31}).WithDynamicDim(0).Validate(), kInvalidArgument, "2^31");
  Shape nested;
  for (int i = 0; i < 64; ++i) nested = Shape::Tuple({nested});
  REQUIRE_ERROR(nested.Validate(), kInvalidArgument, "nest");
}

TEST_CASE("a literal is shared until it is written") {
  const Literal original = Literal::Vector<int32_t>({1, 2});
  Literal copy = original;
  CHECK(copy.buffer().data() == original.buffer().data());
  copy.mutable_data<int32_t>()[0] = 9;
  CHECK(original.ToString() == "s32[2] {1, 2}");
  CHECK(copy.ToString(1) == "s32[2] {9, ...}");
}

TEST_CASE("elements of the wrong type are an error that names both types") {
  Literal integers = Literal::Vector<int32_t>({1, 2});
  CHECK(Unwrap(integers.TryData<int32_t>())[1] == 2);
  REQUIRE_ERROR(integers.TryData<float>(), kInvalidArgument, "s32[2] has no elements of type f32");
  REQUIRE_ERROR(integers.TryMutableData<uint32_t>(), kInvalidArgument, "type u32");
  REQUIRE_ERROR(Literal::Tuple({integers}).TryData<int32_t>(), kInvalidArgument, "(s32[2])");
  REQUIRE_ERROR(Literal::Array<float>({3}, {1}).TryData<float>(), kInvalidArgument, "12 bytes");
  CHECK_THROWS_AS(integers.data<float>(), absl::BadStatusOrAccess);
  CHECK_THROWS_WITH(integers.mutable_data<float>(), Contains("type f32"));
  CHECK(Literal::Vector<float>({}).data<float>().empty());
}

TEST_CASE("memory at a null address, or of a negative size, is an error") {
  const HostBuffer null = HostBuffer::Borrow(nullptr, 4);
  REQUIRE_ERROR(null.Validate(), kInvalidArgument, "4 bytes has a null address");
  REQUIRE_ERROR(null.Slice(2, 2).Validate(), kInvalidArgument, "null address");
  REQUIRE_ERROR(HostBuffer::CopyOf(null.bytes()), kInvalidArgument, "null address");
  const Literal literal(Shape::Of<float>(), null);
  REQUIRE_ERROR(literal.Validate(), kInvalidArgument, "null address");
  CHECK_THAT(literal.ToString(), Contains("null address"));
  char byte = 0;
  REQUIRE_ERROR(HostBuffer::Borrow(&byte, -1).Validate(), kInvalidArgument, "-1 bytes");
  REQUIRE_OK(HostBuffer::Borrow(nullptr, 0).Validate());
}

TEST_CASE("every layout holds the same values") {
  std::vector<int16_t> values(size_t{35} * 2 * 40);
  std::iota(values.begin(), values.end(), 0);
  const Literal rows = Literal::Array<int16_t>({35, 2, 40}, values);
  std::vector<int64_t> order = {0, 1, 2};
  do {
    const Literal other = Unwrap(rows.InLayoutOf(rows.shape().WithLayout(order)));
    CHECK(other.AsDouble(1) == std::array{80, 40, 1}[order[0]]);
    CHECK(std::ranges::equal(Unwrap(other.RowMajor()).data<int16_t>(), values));
  } while (std::ranges::next_permutation(order).found);
}

TEST_CASE("16-bit floats convert exactly, and round to even") {
  int wrong = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    wrong += !std::isnan(F16ToFloat(bits)) && FloatToF16(F16ToFloat(bits)) != bits ? 1 : 0;
    wrong += !std::isnan(BF16ToFloat(bits)) && FloatToBF16(BF16ToFloat(bits)) != bits ? 1 : 0;
  }
  CHECK(wrong == 0);
  CHECK(F16ToFloat(0x0001) == 0x1p-24F);
  CHECK(F16ToFloat(FloatToF16(2049)) == 2048);
  CHECK(F16ToFloat(FloatToF16(2051)) == 2052);
  CHECK(std::isinf(F16ToFloat(FloatToF16(65520))));
  CHECK(BF16ToFloat(FloatToBF16(257)) == 256);
  CHECK(std::isnan(BF16ToFloat(FloatToBF16(std::bit_cast<float>(0x7F800001U)))));
}

TEST_CASE("the narrow floats and complex numbers print their values") {
  using enum ElementType;
  const auto typed = [](ElementType type, int64_t count, const Literal& raw) {
    return Literal(Shape(type, {count}), raw.buffer());
  };
  const Literal bytes = Literal::Vector<uint8_t>({0x00, 0x80, 0x40, 0xC4, 0x7C, 0x7F});
  for (const auto& [type, values] : {std::pair(kF8E3M4, "{0, -0, 2, -2.5, nan, nan}"),
                                     {kF8E4M3, "{0, -0, 2, -3, nan, nan}"},
                                     {kF8E4M3FN, "{0, -0, 2, -3, 384, nan}"},
                                     {kF8E4M3FNUZ, "{0, nan, 1, -1.5, 192, 240}"},
                                     {kF8E4M3B11FNUZ, "{0, nan, 0.125, -0.1875, 24, 30}"},
                                     {kF8E5M2, "{0, -0, 2, -4, inf, nan}"},
                                     {kF8E5M2FNUZ, "{0, nan, 1, -2, 32768, 57344}"}}) {
    CHECK(typed(type, 6, bytes).ToString() == Cat(Name(type), "[6] ", values));
  }
  CHECK(typed(kF8E8M0FNU, 6, bytes).AsDouble(0) == 0x1p-127);
  CHECK(typed(kF8E8M0FNU, 6, bytes).AsDouble(1) == 2);
  CHECK(typed(kF8E4M3FN, 1, Literal::Scalar<uint8_t>(1)).AsDouble() == 0x1p-9);
  CHECK(typed(kF4E2M1FN, 3, Literal::Vector<uint8_t>({0, 1, 15})).ToString() ==
        "f4e2m1fn[3] {0, 0.5, -6}");
  for (const Literal& complex : {typed(kC64, 2, Literal::Vector<float>({0.1F, -2, 3, 0})),
                                 typed(kC128, 2, Literal::Vector<double>({0.1, -2, 3, 0}))}) {
    CHECK_THAT(complex.ToString(), EndsWith("[2] {(0.1, -2), (3, 0)}"));
    CHECK(std::isnan(complex.AsDouble(0)));
    CHECK(complex.AsDouble(1) == 3);
  }
}

}  // namespace
}  // namespace chorus::testing
