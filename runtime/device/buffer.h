#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>
#include <utility>
#include <vector>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/device/allocator.h"

namespace chorus {

class Buffer;
using BufferRef = std::shared_ptr<Buffer>;
using BufferList = absl::InlinedVector<BufferRef, 3>;

/// One block of one replica's memory. It is freed with its last reference, on any thread.
class Buffer {
 public:
  /// A block that Materialize() will allocate. If it is `charged`, its bytes have been counted in
  /// the allocator's budget, and it releases them.
  Buffer(std::shared_ptr<Allocator> allocator, int64_t size, bool charged)
      : allocator_(std::move(allocator)), memory_{nullptr, size}, charged_(charged) {}
  /// The application's own memory.
  explicit Buffer(DeviceMemory registered) : memory_(registered) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// Allocates the block if it has not been. The work that first writes it calls this.
  absl::Status Materialize();
  /// The address is valid for work that is ordered after that first write.
  DeviceMemory memory() const { return memory_; }
  int64_t size() const { return memory_.size; }

  /// For a host device. Gives the block, which others may Adopt(), or null if it is empty. No write
  /// may be under way.
  std::shared_ptr<void> Share();
  /// Takes the place of Materialize(). `shared` says whether other buffers have the block too.
  void Adopt(std::shared_ptr<void> block, bool shared);
  bool shared() const { return shared_; }
  /// Work calls this before it writes. If another buffer still has the block, this one moves to a
  /// copy of it.
  absl::Status Unshare();

  /// Keeps `owner` for as long as the buffer lives. One thread at a time.
  void AddOwner(const std::shared_ptr<void>& owner);

 private:
  const std::shared_ptr<Allocator> allocator_;
  DeviceMemory memory_;
  const bool charged_ = false;
  // If set, this frees the memory in the allocator's place.
  std::shared_ptr<void> block_;
  bool shared_ = false;
  std::vector<std::shared_ptr<void>> owners_;
};

/// Pinned host memory from `pinned`'s pool, which it rejoins when released. May block.
absl::StatusOr<HostBuffer> TakePinned(const std::shared_ptr<Allocator>& pinned, int64_t size);

}  // namespace chorus
