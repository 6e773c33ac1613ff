#pragma once

// Conversions of the 16-bit floating-point formats, rounding to nearest even.

#include <cstdint>

namespace chorus {

float F16ToFloat(uint16_t bits);
uint16_t FloatToF16(float value);
float BF16ToFloat(uint16_t bits);
uint16_t FloatToBF16(float value);

}  // namespace chorus
