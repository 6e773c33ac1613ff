#include "chorus/runtime/core/float_format.h"

#include <cmath>

namespace chorus {

FloatFormat FormatOf(ElementType type) {
  using enum ElementType;
  switch (type) {
    case kF64:
      return {11, 52, 1023};
    case kF16:
      return {5, 10, 15};
    case kBF16:
      return {8, 7, 127};
    case kF8E3M4:
      return {3, 4, 3};
    case kF8E4M3:
      return {4, 3, 7};
    case kF8E5M2:
      return {5, 2, 15};
    case kF8E4M3FN:
      return {4, 3, 7, FloatFormat::kNanIsAllOnes};
    case kF8E8M0FNU:
      return {8, 0, 127, FloatFormat::kNanIsAllOnes};
    case kF8E4M3FNUZ:
      return {4, 3, 8, FloatFormat::kNanIsNegativeZero};
    case kF8E4M3B11FNUZ:
      return {4, 3, 11, FloatFormat::kNanIsNegativeZero};
    case kF8E5M2FNUZ:
      return {5, 2, 16, FloatFormat::kNanIsNegativeZero};
    case kF4E2M1FN:
      return {2, 1, 1, FloatFormat::kNone};
    default:
      return {8, 23, 127};
  }
}

double Epsilon(ElementType type) { return std::ldexp(1.0, -FormatOf(type).mantissa_bits); }

double Decode(const FloatFormat& format, uint64_t bits) {
  const auto ones = [](int count) { return (uint64_t{1} << count) - 1; };
  const int width = format.exponent_bits + format.mantissa_bits;
  const double sign = (bits >> width & 1) != 0 ? -1 : 1;
  const uint64_t magnitude = bits & ones(width);
  const uint64_t mantissa = bits & ones(format.mantissa_bits);
  const uint64_t exponent = magnitude >> format.mantissa_bits;
  if (format.specials == FloatFormat::kIeee && exponent == ones(format.exponent_bits))
    return std::copysign(mantissa == 0 ? INFINITY : NAN, sign);
  if (format.specials == FloatFormat::kNanIsAllOnes && magnitude == ones(width))
    return std::copysign(NAN, sign);
  if (format.specials == FloatFormat::kNanIsNegativeZero && magnitude == 0 && sign < 0) return NAN;
  // A format with no mantissa has neither subnormal numbers nor zero.
  const bool normal = exponent != 0 || format.mantissa_bits == 0;
  const uint64_t significand = mantissa | uint64_t{normal} << format.mantissa_bits;
  const int scale = (normal ? static_cast<int>(exponent) : 1) - format.bias - format.mantissa_bits;
  return sign * std::ldexp(static_cast<double>(significand), scale);
}

}  // namespace chorus
