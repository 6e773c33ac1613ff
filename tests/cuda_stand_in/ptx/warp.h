#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/cuda_stand_in/ptx/interpreter.h"

namespace chorus::stand_in::ptx {

/// What instructions act on.
struct Warp {
  /// A register's value in each lane.
  uint64_t* operator[](Register index) { return &registers[size_t{index} * kWarpSize]; }

  const Launch* launch = nullptr;
  std::vector<uint64_t> registers;
  std::span<std::byte> shared;
  /// `local_bytes` for each lane.
  std::vector<std::byte> local;
  size_t local_bytes = 0;
};

template <class Function>
void ForLanes(Mask mask, Function function) {
  if (mask == ~Mask{0}) {
    for (int lane = 0; lane < kWarpSize; ++lane) function(lane);
  } else {
    for (; mask != 0; mask &= mask - 1) function(std::countr_zero(mask));
  }
}

}  // namespace chorus::stand_in::ptx
