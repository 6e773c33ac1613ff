#pragma once

// Shows a message's fields to a serializer, so that no field can be left out. Not installed.

#include <absl/strings/match.h>

#include <bit>
#include <string>
#include <vector>

#include "chorus/runtime/core/literal.h"

namespace chorus::detail {

struct AnyField {
  template <class T>
  operator T&() const;  // NOLINT(google-explicit-constructor)
};

template <class T, class... Fields>
constexpr int CountFields() {
  if constexpr (requires { T{Fields()..., AnyField()}; }) {
    return CountFields<T, Fields..., AnyField>();
  } else if constexpr (requires { T::kBases; }) {
    return sizeof...(Fields) - T::kBases;
  } else {
    return sizeof...(Fields);
  }
}

/// Calls `visit` on each field of an aggregate, in order.
template <class T, class Visit>
void VisitFields(T& value, Visit&& visit) {
  constexpr int kCount = CountFields<std::remove_const_t<T>>();
  static_assert(kCount <= 14, "add a line below for this many fields");
  [[maybe_unused]] const auto each = [&](auto&... fields) { (visit(fields), ...); };
#define CHORUS_FIELDS(count, ...)    \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    each(__VA_ARGS__);               \
  }
  CHORUS_FIELDS(1, a)
  CHORUS_FIELDS(2, a, b)
  CHORUS_FIELDS(3, a, b, c)
  CHORUS_FIELDS(4, a, b, c, d)
  CHORUS_FIELDS(5, a, b, c, d, e)
  CHORUS_FIELDS(6, a, b, c, d, e, f)
  CHORUS_FIELDS(7, a, b, c, d, e, f, g)
  CHORUS_FIELDS(8, a, b, c, d, e, f, g, h)
  CHORUS_FIELDS(9, a, b, c, d, e, f, g, h, i)
  CHORUS_FIELDS(10, a, b, c, d, e, f, g, h, i, j)
  CHORUS_FIELDS(11, a, b, c, d, e, f, g, h, i, j, k)
  CHORUS_FIELDS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  CHORUS_FIELDS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  CHORUS_FIELDS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
#undef CHORUS_FIELDS
}

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T>;

// A class with private state travels as a plain value. An invalid shape or literal arrives as one,
// and is refused by the request's handler.

struct PlainStatus {
  absl::StatusCode code = absl::StatusCode::kOk;
  std::string message;
};
struct PlainShape {
  ElementType type = ElementType::kTuple;
  std::vector<int64_t> dims;
  std::vector<int64_t> minor_to_major;
  uint64_t dynamic_dims = 0;
  int memory_space = 0;
  std::vector<Shape> elements;
};
struct PlainLiteral {
  /// Of an array or a token. Otherwise it is the empty tuple.
  Shape shape;
  HostBuffer buffer;
  std::vector<Literal> elements;
};

inline int64_t ToPlain(const absl::Duration& value) { return absl::ToInt64Nanoseconds(value); }
inline void FromPlain(int64_t plain, absl::Duration& value) {
  value = plain == INT64_MAX ? absl::InfiniteDuration() : absl::Nanoseconds(plain);
}

inline PlainStatus ToPlain(const absl::Status& value) {
  return {value.code(), std::string(value.message())};
}
inline void FromPlain(const PlainStatus& plain, absl::Status& value) {
  value = absl::Status(plain.code, plain.message);
}

inline PlainShape ToPlain(const Shape& value) {
  PlainShape plain = {value.type(),         value.dims(),    value.minor_to_major(), 0,
                      value.memory_space(), value.elements()};
  for (int i = 0; i < std::min(value.rank(), Shape::kMaxRank); ++i)
    plain.dynamic_dims |= uint64_t{value.is_dynamic_dim(i)} << i;
  // These two defects leave no trace in the fields, so the mistake is made again.
  const absl::Status defect = value.elements().empty() ? value.Validate() : absl::OkStatus();
  if (absl::StrContains(defect.message(), "its layout")) plain.minor_to_major = {-1};
  if (absl::StrContains(defect.message(), "marked dynamic")) plain.dynamic_dims |= 1ULL << 63;
  return plain;
}
inline void FromPlain(PlainShape plain, Shape& value) {
  value =
      plain.type == ElementType::kTuple
          ? Shape::Tuple(std::move(plain.elements))
          : Shape(plain.type, std::move(plain.dims)).WithLayout(std::move(plain.minor_to_major));
  for (uint64_t left = plain.dynamic_dims; left != 0; left &= left - 1)
    value = value.WithDynamicDim(std::countr_zero(left));
  if (plain.memory_space != 0) value = value.WithMemorySpace(plain.memory_space);
}

inline PlainLiteral ToPlain(const Literal& value) {
  return {value.shape().is_tuple() ? Shape() : value.shape(), value.buffer(), value.elements()};
}
inline void FromPlain(PlainLiteral plain, Literal& value) {
  value = plain.shape.is_tuple() ? Literal::Tuple(std::move(plain.elements))
                                 : Literal(plain.shape, std::move(plain.buffer));
}

template <class T>
concept Opaque = requires(T value) { FromPlain(ToPlain(value), value); };

}  // namespace chorus::detail
