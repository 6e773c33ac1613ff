#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

namespace chorus {

/// The types of HLO. New ones are appended, so the numbers are stable.
enum class ElementType : uint8_t {
  kTuple,
  kToken,
  kOpaque,
  kPred,
  kS2,
  kS4,
  kS8,
  kS16,
  kS32,
  kS64,
  kU2,
  kU4,
  kU8,
  kU16,
  kU32,
  kU64,
  kF16,
  kBF16,
  kF32,
  kF64,
  kC64,
  kC128,
  kF8E3M4,
  kF8E4M3,
  kF8E4M3FN,
  kF8E4M3FNUZ,
  kF8E4M3B11FNUZ,
  kF8E5M2,
  kF8E5M2FNUZ,
  kF8E8M0FNU,
  kF4E2M1FN,
};

/// HLO's spelling, such as "f32".
std::string_view Name(ElementType type);
std::optional<ElementType> ParseElementType(std::string_view name);

/// Bits per element in device memory: 8 for pred, and 0 for tuples, tokens and opaque values.
int BitWidth(ElementType type);
/// Bytes per element in a literal, where a sub-byte element takes a whole byte.
inline int HostByteWidth(ElementType type) { return (BitWidth(type) + 7) / 8; }

constexpr bool IsSigned(ElementType t) { return t >= ElementType::kS2 && t <= ElementType::kS64; }
constexpr bool IsUnsigned(ElementType t) { return t >= ElementType::kU2 && t <= ElementType::kU64; }
constexpr bool IsInteger(ElementType t) { return IsSigned(t) || IsUnsigned(t); }
constexpr bool IsComplex(ElementType t) {
  return t == ElementType::kC64 || t == ElementType::kC128;
}
constexpr bool IsFloat(ElementType t) { return t >= ElementType::kF16 && !IsComplex(t); }
inline bool IsSubByte(ElementType type) { return BitWidth(type) % 8 != 0; }

/// The element type that the C++ arithmetic type T holds.
template <class T>
  requires std::is_arithmetic_v<T> && (sizeof(T) <= 8)
constexpr ElementType ElementTypeOf() {
  using enum ElementType;
  if constexpr (std::is_same_v<std::remove_cv_t<T>, bool>) {
    return kPred;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? kF32 : kF64;
  } else if constexpr (std::is_signed_v<T>) {
    return sizeof(T) == 1 ? kS8 : sizeof(T) == 2 ? kS16 : sizeof(T) == 4 ? kS32 : kS64;
  } else {
    return sizeof(T) == 1 ? kU8 : sizeof(T) == 2 ? kU16 : sizeof(T) == 4 ? kU32 : kU64;
  }
}

}  // namespace chorus
