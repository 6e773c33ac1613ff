#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tests/cuda_stand_in/address_space.h"
#include "tests/cuda_stand_in/ptx/footprint.h"
#include "tests/cuda_stand_in/ptx/program.h"

namespace chorus::stand_in::ptx {

struct Dim3 {
  uint64_t count() const { return uint64_t{x} * y * z; }
  uint32_t x = 1;
  uint32_t y = 1;
  uint32_t z = 1;
};

struct Launch {
  Dim3 grid;
  Dim3 block;
  size_t dynamic_shared_bytes = 0;
  std::vector<std::byte> parameters;
  AddressSpace* memory = nullptr;
  int device = 0;
  /// If not null, it is told of each access of global memory.
  Footprint* footprint = nullptr;
};

/// Executes a launch, block by block, and each warp for as long as it can go on. `backwards`
/// reverses the order of both. Throws a Failure for a bad access, a trap, or a shuffle or barrier
/// that only some of its threads reach.
void Run(const Kernel& kernel, const Launch& launch, bool backwards);

}  // namespace chorus::stand_in::ptx
