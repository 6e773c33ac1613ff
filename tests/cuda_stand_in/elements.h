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
        bytes_(
            TheMachine().memory.Bytes(device, reinterpret_cast<uint64_t>(address), count * width_)),
        end_(bytes_ + count * width_) {
    Require(reinterpret_cast<uint64_t>(address) % width_ == 0, "an array is misaligned");
  }

  uint64_t Bits(size_t index) const {
    uint64_t bits = 0;
    std::memcpy(&bits, bytes_ + index * width_, width_);
    return type_.Extend(bits);
  }
  void SetBits(size_t index, uint64_t bits) { std::memcpy(bytes_ + index * width_, &bits, width_); }

  void RequireApartFrom(const Elements& other) const {
    Require(end_ <= other.bytes_ || other.end_ <= bytes_, "a result overlaps an operand");
  }

  double Get(size_t index) const { return ptx::ToDouble(type_, Bits(index)); }
  void Set(size_t index, double value) { SetBits(index, ptx::FromDouble(type_, value)); }

 private:
  ptx::Type type_;
  size_t width_;
  std::byte* bytes_;
  std::byte* end_;
};

/// Overwrites a workspace, as a library may.
inline void Scribble(int device, void* workspace, size_t size) {
  std::memset(TheMachine().memory.Bytes(device, reinterpret_cast<uint64_t>(workspace), size), 0xFF,
              size);
}

inline void RequireOneAndZero(const void* alpha, const void* beta, bool doubles) {
  const auto read = [&](const void* scalar) {
    return doubles ? *static_cast<const double*>(scalar) : *static_cast<const float*>(scalar);
  };
  Require(read(alpha) == 1 && read(beta) == 0, "the stand-in takes only alpha = 1 and beta = 0");
}

}  // namespace chorus::stand_in
