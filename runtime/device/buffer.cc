#include "chorus/runtime/device/buffer.h"

#include "chorus/runtime/core/status.h"

namespace chorus {

BufferRef Buffer::Reserve(const std::shared_ptr<Allocator>& allocator, int64_t size) {
  if (!allocator->Reserve(size)) return nullptr;
  return std::make_shared<Buffer>(Key(), allocator, DeviceMemory{nullptr, size}, false);
}

BufferRef Buffer::Adopt(const std::shared_ptr<Allocator>& allocator, DeviceMemory memory) {
  return std::make_shared<Buffer>(Key(), allocator, memory, true);
}

Buffer::~Buffer() {
  if (adopted_) return;
  if (memory_.address != nullptr) allocator_->Give(memory_.address, memory_.size);
  allocator_->Unreserve(memory_.size);
}

absl::Status Buffer::Materialize() {
  if (memory_.address != nullptr || memory_.size == 0) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(memory_.address, allocator_->Take(memory_.size));
  return absl::OkStatus();
}

absl::StatusOr<HostBuffer> TakePinned(const std::shared_ptr<Allocator>& pinned, int64_t size) {
  BufferRef buffer = Buffer::Reserve(pinned, size);
  if (buffer == nullptr) {
    return ResourceExhausted("out of pinned host memory: ", size, " bytes were requested, with ",
                             pinned->in_use(), " in use and a limit of ", pinned->limit());
  }
  CHORUS_RETURN_IF_ERROR(buffer->Materialize());
  const std::span bytes(static_cast<std::byte*>(buffer->memory().address), size);
  return HostBuffer(std::move(buffer), bytes, /*pinned=*/true);
}

}  // namespace chorus
