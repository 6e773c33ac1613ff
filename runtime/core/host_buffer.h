#pragma once

#include <absl/status/statusor.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

namespace chorus {

class HostBuffer;

namespace detail {
/// Whether HostBuffer::Allocate made the memory and nothing else refers to it.
bool IsExclusive(const HostBuffer& buffer);
}  // namespace detail

/// A range of host memory with a shared owner. Copies refer to the same bytes.
class HostBuffer {
 public:
  /// Of all memory that Chorus allocates, on hosts and devices.
  static constexpr int64_t kAlignment = 64;

  HostBuffer() = default;
  /// Memory that stays valid while `owner` lives. `pinned` promises that devices can reach it.
  HostBuffer(std::shared_ptr<void> owner, std::span<std::byte> bytes, bool pinned = false)
      : owner_(std::move(owner)), bytes_(bytes), pinned_(pinned) {}
  HostBuffer(const HostBuffer&) = default;
  HostBuffer(HostBuffer&& other) noexcept
      : owner_(std::move(other.owner_)),
        bytes_(std::exchange(other.bytes_, {})),
        pinned_(other.pinned_) {}
  HostBuffer& operator=(HostBuffer other) noexcept {
    owner_ = std::move(other.owner_);
    bytes_ = other.bytes_;
    pinned_ = other.pinned_;
    return *this;
  }

  /// Uninitialised memory, or ResourceExhausted.
  static absl::StatusOr<HostBuffer> Allocate(int64_t size);
  static absl::StatusOr<HostBuffer> CopyOf(std::span<const std::byte> bytes);
  /// The caller's own memory, which must stay valid for as long as it is in use.
  static HostBuffer Borrow(void* data, int64_t size) {
    return {nullptr, {static_cast<std::byte*>(data), static_cast<size_t>(size)}};
  }

  /// InvalidArgument if the size is negative, or if there are bytes at a null address. A literal
  /// or a request that is given such a buffer has this error.
  absl::Status Validate() const;

  std::byte* data() const { return bytes_.data(); }
  int64_t size() const { return static_cast<int64_t>(bytes_.size()); }
  std::span<std::byte> bytes() const { return bytes_; }
  bool pinned() const { return pinned_; }
  bool borrowed() const { return owner_ == nullptr; }
  /// Whether another HostBuffer shares this one's owner.
  bool shared() const { return owner_.use_count() > 1; }

  /// A part with the same owner, cut to fit within this buffer.
  HostBuffer Slice(int64_t offset, int64_t size) const;

 private:
  friend bool detail::IsExclusive(const HostBuffer& buffer);

  std::shared_ptr<void> owner_;
  std::span<std::byte> bytes_;
  bool pinned_ = false;
};

}  // namespace chorus
