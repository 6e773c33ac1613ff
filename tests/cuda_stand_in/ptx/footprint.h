#pragma once

#include <bit>
#include <cstdint>
#include <unordered_map>

namespace chorus::stand_in::ptx {

/// The distinct bytes of global memory that a launch reads, and those that it writes.
class Footprint {
 public:
  /// An access is aligned, and has at most 16 bytes.
  void Add(uint64_t address, uint64_t size, bool writes) {
    uint64_t& line = lines_[address / 64 * 2 + writes];
    const uint64_t fresh = (((uint64_t{1} << size) - 1) << address % 64) & ~line;
    line |= fresh;
    bytes_ += std::popcount(fresh);
  }
  int64_t bytes() const { return bytes_; }

 private:
  std::unordered_map<uint64_t, uint64_t> lines_;  // A bit for each byte.
  int64_t bytes_ = 0;
};

}  // namespace chorus::stand_in::ptx
