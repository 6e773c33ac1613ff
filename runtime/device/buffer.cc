#include "chorus/runtime/device/buffer.h"

#include <algorithm>
#include <cstring>

#include "chorus/runtime/core/status.h"

namespace chorus {

Buffer::~Buffer() {
  if (allocator_ == nullptr) return;
  if (memory_.address != nullptr && block_ == nullptr)
    allocator_->Give(memory_.address, memory_.size);
  if (charged_) allocator_->budget().Release(memory_.size);
}

absl::Status Buffer::Materialize() {
  if (memory_.address != nullptr || memory_.size == 0) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(memory_.address, allocator_->Take(memory_.size));
  return absl::OkStatus();
}

std::shared_ptr<void> Buffer::Share() {
  if (block_ == nullptr && allocator_ != nullptr && memory_.address != nullptr) {
    block_ = {memory_.address, [allocator = allocator_, size = memory_.size](void* address) {
                allocator->Give(address, size);
              }};
  }
  shared_ = block_ != nullptr;
  return block_;
}

void Buffer::Adopt(std::shared_ptr<void> block, bool shared) {
  memory_.address = block.get();
  shared_ = shared && block != nullptr;
  block_ = std::move(block);
}

absl::Status Buffer::Unshare() {
  // Unlike reading the count, dropping a copy is ordered after what earlier holders have done.
  if (shared_ && std::shared_ptr(block_).use_count() > 2) {
    CHORUS_ASSIGN_OR_RETURN(memory_.address, allocator_->Take(memory_.size));
    std::memcpy(memory_.address, block_.get(), memory_.size);
    block_.reset();
  }
  shared_ = false;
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
