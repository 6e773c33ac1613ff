#include "chorus/runtime/device/buffer.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {

Buffer::~Buffer() {
  if (allocator_ == nullptr) return;
  if (memory_.address != nullptr) allocator_->Give(memory_.address, memory_.size);
  if (charged_) allocator_->budget().Release(memory_.size);
}

absl::Status Buffer::Materialize() {
  if (memory_.address != nullptr || memory_.size == 0) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(memory_.address, allocator_->Take(memory_.size));
  return absl::OkStatus();
}

void Buffer::AddOwner(const std::shared_ptr<void>& owner) {
  if (std::ranges::count(owners_, owner) == 0) owners_.push_back(owner);
}

absl::StatusOr<HostBuffer> TakePinned(const std::shared_ptr<Allocator>& pinned, int64_t size) {
  Budget& budget = pinned->budget();
  if (!budget.Reserve(size)) {
    return ResourceExhausted("out of pinned host memory: ", size, " bytes were requested, with ",
                             budget.in_use(), " in use and a limit of ", budget.limit());
  }
  auto buffer = std::make_shared<Buffer>(pinned, size, /*charged=*/true);
  CHORUS_RETURN_IF_ERROR(buffer->Materialize());
  const std::span bytes(static_cast<std::byte*>(buffer->memory().address), size);
  return HostBuffer(std::move(buffer), bytes, /*pinned=*/true);
}

}  // namespace chorus
