#include "chorus/runtime/transfer/stager.h"

#include <algorithm>
#include <cstring>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/buffer.h"

namespace chorus {

Stager::Stager(std::shared_ptr<Allocator> pinned, int64_t bytes, bool forced)
    : pinned_(std::move(pinned)),
      slot_bytes_(std::max<int64_t>(bytes / kSlots, 1)),
      direct_(pinned_->executor().info().host_addressable && !forced) {}

int64_t Stager::ChunkSize(int64_t transfer_size) const {
  // When the host makes both copies, a chunk should stay in its cache between them. Otherwise it
  // should be large enough to hide a command's cost, and small enough for the copies to overlap.
  constexpr int64_t kSmallest = 256 << 10;
  const bool host_copies = pinned_->executor().info().host_addressable;
  return std::min(slot_bytes_,
                  host_copies ? kSmallest / 2
                              : std::max(kSmallest, transfer_size / 16 / kSmallest * kSmallest));
}

absl::Status Stager::Acquire(Slot& slot) {
  if (slot.memory.size() == 0) {
    CHORUS_ASSIGN_OR_RETURN(slot.memory, TakePinned(pinned_, slot_bytes_));
  }
  const FenceRef busy = std::move(slot.busy);
  return busy != nullptr ? busy->Wait() : absl::OkStatus();
}

absl::Status Stager::VisitInPlace(const TransferContext& context, DeviceMemory memory,
                                  ChunkFunction visit) {
  // Large enough for memcpy to bypass the cache, and small enough to cancel promptly.
  constexpr int64_t kChunk = 256 << 20;
  for (int64_t offset = 0; offset < memory.size; offset += kChunk) {
    CHORUS_RETURN_IF_ERROR(context.cancellation.status());
    visit(offset, {static_cast<std::byte*>(memory.address) + offset,
                   static_cast<size_t>(std::min(kChunk, memory.size - offset))});
  }
  return absl::OkStatus();
}

absl::Status Stager::Write(const TransferContext& context, DeviceMemory to, ChunkFunction produce) {
  if (direct_) return VisitInPlace(context, to, produce);
  const int64_t chunk = ChunkSize(to.size);
  for (int64_t offset = 0; offset < to.size; offset += chunk) {
    CHORUS_RETURN_IF_ERROR(context.cancellation.status());
    const int64_t size = std::min(chunk, to.size - offset);
    Slot& slot = slots_[next_slot_++ % kSlots];
    CHORUS_RETURN_IF_ERROR(Acquire(slot));
    produce(offset, slot.memory.bytes().first(size));
    CHORUS_RETURN_IF_ERROR(context.queue.CopyToDevice(slot.memory.data(), to.Slice(offset, size)));
    CHORUS_ASSIGN_OR_RETURN(slot.busy, context.queue.Record());
  }
  return absl::OkStatus();
}

absl::Status Stager::Read(const TransferContext& context, DeviceMemory from,
                          ChunkFunction consume) {
  if (direct_) return VisitInPlace(context, from, consume);
  const int64_t chunk = ChunkSize(from.size);
  const int64_t chunks = (from.size + chunk - 1) / chunk;
  const auto size_of = [&](int64_t index) { return std::min(chunk, from.size - index * chunk); };
  // The device runs up to a full ring ahead of the host.
  for (int64_t issued = 0, consumed = 0; consumed < chunks; ++consumed) {
    CHORUS_RETURN_IF_ERROR(context.cancellation.status());
    for (; issued < std::min(chunks, consumed + kSlots); ++issued) {
      Slot& slot = slots_[issued % kSlots];
      CHORUS_RETURN_IF_ERROR(Acquire(slot));
      CHORUS_RETURN_IF_ERROR(context.queue.CopyToHost(from.Slice(issued * chunk, size_of(issued)),
                                                      slot.memory.data()));
      CHORUS_ASSIGN_OR_RETURN(slot.busy, context.queue.Record());
    }
    Slot& slot = slots_[consumed % kSlots];
    CHORUS_RETURN_IF_ERROR(Acquire(slot));
    consume(consumed * chunk, slot.memory.bytes().first(size_of(consumed)));
  }
  return absl::OkStatus();
}

absl::Status Stager::Write(const TransferContext& context, DeviceMemory to,
                           const HostBuffer& from) {
  if (from.pinned() && !direct_) return context.queue.CopyToDevice(from.data(), to);
  return Write(context, to, [&](int64_t offset, std::span<std::byte> chunk) {
    std::memcpy(chunk.data(), from.data() + offset, chunk.size());
  });
}

absl::Status Stager::Read(const TransferContext& context, DeviceMemory from, const HostBuffer& to) {
  if (to.pinned() && !direct_) return context.queue.CopyToHost(from, to.data());
  return Read(context, from, [&](int64_t offset, std::span<std::byte> chunk) {
    std::memcpy(to.data() + offset, chunk.data(), chunk.size());
  });
}

}  // namespace chorus
