#pragma once

// How each floating-point type lays out its bits. Not installed.

#include <cstdint>

#include "chorus/runtime/core/element_type.h"

namespace chorus {

/// From the lowest bit up: the mantissa, the exponent and, if the type has room for one, the sign.
struct FloatFormat {
  /// Which bit patterns are not numbers. Only kIeee has infinities.
  enum Specials : uint8_t { kIeee, kNanIsAllOnes, kNanIsNegativeZero, kNone };

  int exponent_bits, mantissa_bits, bias;
  Specials specials = kIeee;
};

/// The format of a type for which IsFloat() holds.
FloatFormat FormatOf(ElementType type);
/// The distance from 1 to the next larger value of such a type.
double Epsilon(ElementType type);

/// The exact value of an element that is in the low bits of `bits`.
double Decode(const FloatFormat& format, uint64_t bits);

}  // namespace chorus
