#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <memory>
#include <vector>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/device/allocator.h"
#include "chorus/runtime/device/event.h"

namespace chorus {

class Buffer;
using BufferRef = std::shared_ptr<Buffer>;
/// The leaves of one value on one replica.
using BufferList = absl::InlinedVector<BufferRef, 3>;

/// One block of one replica's memory. Handles, leases and queued work all hold references, and
/// the block is freed when the last of them goes, on whichever thread that happens.
class Buffer {
  struct Key {};

 public:
  /// Bytes that are counted but not yet allocated, or null if they are over the limit.
  static BufferRef Reserve(const std::shared_ptr<Allocator>& allocator, int64_t size);
  /// Memory from elsewhere, which the limit does not count.
  static BufferRef Adopt(const std::shared_ptr<Allocator>& allocator, DeviceMemory memory);

  Buffer(Key, std::shared_ptr<Allocator> allocator, DeviceMemory memory, bool adopted)
      : allocator_(std::move(allocator)), memory_(memory), adopted_(adopted) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// Allocates the block if it has not been. The work that first writes it calls this.
  absl::Status Materialize();

  /// The address is valid for work that is ordered after that first write.
  DeviceMemory memory() const { return memory_; }
  int64_t size() const { return memory_.size; }
  Allocator& allocator() const { return *allocator_; }
  bool adopted() const { return adopted_; }

  /// Who uses the buffer. Only the allocation tracker touches this, apart from ending a lease.
  struct Uses {
    /// The latest write; null once it is known to have succeeded.
    EventRef definition;
    /// Reads since that write.
    absl::InlinedVector<EventRef, 1> readers;
    /// What keeps adopted memory valid.
    std::vector<std::shared_ptr<void>> owners;
    int handles = 0;
    std::atomic<int> leases = 0;
    /// How often the request being admitted names it.
    int mentions = 0;
    bool indexed_by_address = false;
  } uses;

 private:
  const std::shared_ptr<Allocator> allocator_;
  DeviceMemory memory_;
  const bool adopted_;
};

/// Pinned host memory from `pinned`'s pool, which it rejoins when released. May block.
absl::StatusOr<HostBuffer> TakePinned(const std::shared_ptr<Allocator>& pinned, int64_t size);

}  // namespace chorus
