#pragma once

#include <cstdint>

namespace chorus::compile {

constexpr int64_t CeilDivide(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace chorus::compile
