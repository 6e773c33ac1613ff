#pragma once

// The narrow formats, written apart from the product's conversions so that each checks the other.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace chorus::stand_in {

inline float FromHalf(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
inline uint16_t ToHalf(double value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}

inline float FromBrain(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
inline uint16_t ToBrain(double value) {
  if (std::isnan(value)) return 0x7FFF;
  if (std::isfinite(value) && value != 0) {
    const int unit = std::max(std::ilogb(value), -126) - 7;
    value = std::ldexp(std::nearbyint(std::ldexp(value, -unit)), unit);
  }
  return std::bit_cast<uint32_t>(static_cast<float>(value)) >> 16;
}

inline double RoundedToTf32(double value) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(value));
  return std::isnan(value) ? value : std::bit_cast<float>((bits + 0x1000) & ~0x1FFFU);
}

}  // namespace chorus::stand_in
