#pragma once

// Typed arrays for the library stand-ins, which compute in double.

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tests/cuda_stand_in/machine.h"
#include "tests/cuda_stand_in/ptx/decode.h"

namespace chorus::stand_in {

/// `count` elements in device memory, for a command that is executing on `device`.
class Elements {
 public:
  Elements(int device, const void* address, size_t count, ptx::Type type)
      : type_(type),
        width_(type.bits / 8),
        bytes_(TheMachine().memory.Bytes(device, reinterpret_cast<uint64_t>(address),
                                         count * width_)) {
    Require(reinterpret_cast<uint64_t>(address) % width_ == 0, "an array is misaligned");
  }

  uint64_t Bits(size_t index) const {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes_ + index * width_, width_);
    return type_.Extend(bits);
  }
  void SetBits(size_t index, uint64_t bits) { std::memcpy(bytes_ + index * width_, &bits, width_); }

  double Get(size_t index) const { return ptx::ToDouble(type_, Bits(index)); }
  void Set(size_t index, double value) { SetBits(index, ptx::FromDouble(type_, value)); }

 private:
  ptx::Type type_;
  size_t width_;
  std::byte* bytes_;
};

}  // namespace chorus::stand_in
