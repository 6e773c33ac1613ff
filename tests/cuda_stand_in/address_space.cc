#include "tests/cuda_stand_in/address_space.h"

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "tests/cuda_stand_in/failure.h"

namespace chorus::stand_in {
namespace {

constexpr int kPoison = 0xFF;
constexpr size_t kAlignment = 256;
constexpr size_t kLarge = size_t{4} << 20;
constexpr size_t kHostLimit = size_t{64} << 30;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

int PoisonFile() {
  static const int file = [] {
    const int created = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<char> poison(kLarge, static_cast<char>(kPoison));
    return write(created, poison.data(), kLarge) == static_cast<ssize_t>(kLarge) ? created : -1;
  }();
  return file;
}

// A large block maps one poisoned file over and over, so only the pages in use cost anything.
void* NewPoisoned(size_t size) {
  if (size < kLarge) {
    void* bytes = nullptr;
    if (posix_memalign(&bytes, kAlignment, size) != 0) return nullptr;
    return std::memset(bytes, kPoison, size);
  }
  if (size > kHostLimit) return nullptr;
  constexpr int kFlags = MAP_PRIVATE | MAP_NORESERVE;
  void* bytes = mmap(nullptr, size, PROT_NONE, kFlags | MAP_ANONYMOUS, -1, 0);
  if (bytes == MAP_FAILED) return nullptr;
  for (size_t offset = 0; offset < size; offset += kLarge) {
    if (mmap(static_cast<char*>(bytes) + offset, std::min(kLarge, size - offset),
             PROT_READ | PROT_WRITE, kFlags | MAP_FIXED, PoisonFile(), 0) == MAP_FAILED) {
      munmap(bytes, size);
      return nullptr;
    }
  }
  return bytes;
}

void DeletePoisoned(void* bytes, size_t size) {
  if (size >= kLarge) {
    munmap(bytes, size);
    return;
  }
  std::memset(bytes, kPoison, size);
  asm volatile("" : : "r"(bytes) : "memory");  // Keeps the compiler from dropping the poison.
  std::free(bytes);
}

}  // namespace

Allocation& AddressSpace::Allocate(Kind kind, int device, size_t size) {
  auto* bytes = static_cast<std::byte*>(NewPoisoned(size));
  if (bytes == nullptr) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
  auto address = reinterpret_cast<uint64_t>(bytes);
  const auto freed = freed_.find(size);
  if (kind == Kind::kDevice && freed != freed_.end() && !freed->second.empty()) {
    address = freed->second.back();
    freed->second.pop_back();
  } else if (kind == Kind::kDevice) {
    address = next_device_address_;
    next_device_address_ += RoundUp(size, kAlignment) + 4096;
  }
  return allocations_[address] = {address, size, kind, device, bytes};
}

void AddressSpace::Free(uint64_t address) {
  const auto node = allocations_.extract(address);
  if (!node) return;
  DeletePoisoned(node.mapped().bytes, node.mapped().size);
  if (reuse_ && IsDeviceAddress(address)) freed_[node.mapped().size].push_back(address);
}

void AddressSpace::ReuseAddresses(bool reuse) {
  reuse_ = reuse;
  freed_.clear();
}

Allocation* AddressSpace::Find(uint64_t address) {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  Allocation& allocation = (--after)->second;
  return address - allocation.address < allocation.size ? &allocation : nullptr;
}

Allocation& AddressSpace::Holding(uint64_t address, size_t size) {
  Allocation* allocation = Find(address);
  if (allocation == nullptr) {
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS,
                  "an address is in no allocation: it is freed, out of range or pageable"};
  }
  const uint64_t offset = address - allocation->address;
  if (size > allocation->size - offset) {
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS, Text(size, " bytes at offset ", offset,
                                                   " overrun an allocation of ", allocation->size)};
  }
  return *allocation;
}

Allocation& AddressSpace::Reach(int device, uint64_t address, size_t size) {
  Allocation& allocation = Holding(address, size);
  if (!allocation.usable) {
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS, "memory is used before its stream has allocated it"};
  }
  if (allocation.device != device && (allocation.kind == Kind::kDevice || !allocation.portable)) {
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS,
                  Text("device ", device, " uses memory of device ", allocation.device)};
  }
  return allocation;
}

std::byte* AddressSpace::Bytes(int device, uint64_t address, size_t size) {
  if (size == 0) return nullptr;
  const Allocation& allocation = Reach(device, address, size);
  return allocation.bytes + (address - allocation.address);
}

}  // namespace chorus::stand_in
