#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <array>
#include <memory>
#include <span>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/device/allocator.h"
#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/command_queue.h"

namespace chorus {

/// Where a transfer's commands go, and what stops it between chunks.
struct TransferContext {
  CommandQueue& queue;
  const Cancellation& cancellation;
};

/// Moves bytes between pageable memory and a device, for one stream.
///
/// Chunks go round a ring of pinned slots, each guarded by a fence, so that the host copies one
/// chunk while the device copies another. Slots are allocated on first use. Memory that the host
/// can address is reached directly, unless staging is forced.
class Stager {
 public:
  /// Produces or consumes the chunk that starts `offset` bytes into the device range.
  using ChunkFunction = absl::FunctionRef<void(int64_t offset, std::span<std::byte> chunk)>;

  Stager(std::shared_ptr<Allocator> pinned, int64_t bytes, bool forced);

  bool direct() const { return direct_; }

  /// May return before the device has the last chunks.
  absl::Status Write(const TransferContext& context, DeviceMemory to, ChunkFunction produce);
  /// Returns once every chunk has been consumed.
  absl::Status Read(const TransferContext& context, DeviceMemory from, ChunkFunction consume);

  /// As above, for plain bytes. Pinned memory is not staged: it must stay valid until the queue
  /// has passed this point, and only then does `to` hold the result.
  absl::Status Write(const TransferContext& context, DeviceMemory to, const HostBuffer& from);
  absl::Status Read(const TransferContext& context, DeviceMemory from, const HostBuffer& to);

 private:
  static constexpr int kSlots = 4;

  struct Slot {
    HostBuffer memory;
    FenceRef busy;
  };

  int64_t ChunkSize(int64_t transfer_size) const;
  absl::Status Acquire(Slot& slot);
  static absl::Status VisitInPlace(const TransferContext& context, DeviceMemory memory,
                                   ChunkFunction visit);

  const std::shared_ptr<Allocator> pinned_;
  const int64_t slot_bytes_;
  const bool direct_;
  std::array<Slot, kSlots> slots_;
  size_t next_slot_ = 0;
};

}  // namespace chorus
