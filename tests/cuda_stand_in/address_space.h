#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace chorus::stand_in {

enum class Kind : uint8_t { kDevice, kManaged, kPinned };

struct Allocation {
  uint64_t address = 0;
  size_t size = 0;
  Kind kind = Kind::kDevice;
  /// The device of the context that made it.
  int device = 0;
  /// Where the bytes really are.
  std::byte* bytes = nullptr;
  /// The pool that it came from, or the module that it is a variable of.
  void* owner = nullptr;
  /// False until a stream-ordered allocation has executed.
  bool usable = true;
  bool portable = true;
  /// A stream-ordered free has been issued.
  bool doomed = false;
};

/// All memory that the driver knows. New and freed bytes are 0xFF, which is NaN in every format.
///
/// Device addresses lie outside the range that a process can map, so the host faults on them, and
/// by default are never reused, so a stale one is always caught.
class AddressSpace {
 public:
  /// Throws CUDA_ERROR_OUT_OF_MEMORY if the host has no room.
  Allocation& Allocate(Kind kind, int device, size_t size);
  void Free(uint64_t address);
  /// See Options::reuse_addresses. Forgets the addresses that have been freed so far.
  void ReuseAddresses(bool reuse);

  /// The allocation that contains `address`, or null.
  Allocation* Find(uint64_t address);
  /// The allocation that holds the whole range; otherwise throws CUDA_ERROR_ILLEGAL_ADDRESS.
  Allocation& Holding(uint64_t address, size_t size);
  /// As Holding, for work that is executing on `device`.
  Allocation& Reach(int device, uint64_t address, size_t size);
  /// The bytes of such a range.
  std::byte* Bytes(int device, uint64_t address, size_t size);

  const std::map<uint64_t, Allocation>& allocations() const { return allocations_; }
  static bool IsDeviceAddress(uint64_t address) { return address >> 48 == kDeviceBase >> 48; }

 private:
  static constexpr uint64_t kDeviceBase = uint64_t{0x0CDA} << 48;

  std::map<uint64_t, Allocation> allocations_;
  uint64_t next_device_address_ = kDeviceBase;
  bool reuse_ = false;
  /// Device addresses to reuse, by size.
  std::map<size_t, std::vector<uint64_t>> freed_;
};

}  // namespace chorus::stand_in
