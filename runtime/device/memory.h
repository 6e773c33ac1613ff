#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace chorus {

/// The kinds of memory that a device can use.
enum class MemoryKind : uint8_t {
  kDevice = 0,
  /// Page-locked host memory, which every device reaches directly.
  kPinnedHost = 1,
  /// Managed memory, which migrates between the host and the devices.
  kUnified = 2,
};
inline constexpr int kMemoryKinds = 3;

constexpr std::string_view Name(MemoryKind kind) {
  return kind == MemoryKind::kDevice    ? "device"
         : kind == MemoryKind::kUnified ? "unified"
                                        : "pinned host";
}

/// Hints about how unified memory will be used. None changes a value.
enum class MemoryAdvice : uint8_t {
  kPrefetchToDevice,
  kPrefetchToHost,
  kReadMostly,
  kPreferDevice,
  kPreferHost
};

/// A range of addresses on a device; it owns nothing. An empty one may have a null address.
struct DeviceMemory {
  void* address = nullptr;
  int64_t size = 0;

  DeviceMemory Slice(int64_t offset, int64_t length) const {
    return {static_cast<std::byte*>(address) + offset, length};
  }
};

}  // namespace chorus
