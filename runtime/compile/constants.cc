#include "chorus/runtime/compile/constants.h"

#include <cstring>

#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

absl::Status CopyAndWait(Executor& executor, const void* pinned, DeviceMemory to) {
  CHORUS_ASSIGN_OR_RETURN(const std::unique_ptr<CommandQueue> queue, executor.CreateQueue());
  CHORUS_RETURN_IF_ERROR(queue->Enter());
  absl::Status status = queue->CopyToDevice(pinned, to);
  status.Update(queue->Synchronize());
  queue->Leave();
  return status;
}

}  // namespace

absl::StatusOr<std::unique_ptr<DeviceConstants>> DeviceConstants::Place(
    std::shared_ptr<Executor> executor, std::vector<HostBuffer> constants) {
  std::unique_ptr<DeviceConstants> placed(new DeviceConstants(std::move(executor)));
  if (placed->executor_->info().host_addressable) {
    for (const HostBuffer& constant : constants) placed->addresses_.push_back(constant.data());
    placed->shared_ = std::move(constants);
  } else {
    CHORUS_RETURN_IF_ERROR(WithContext(placed->Upload(constants), "uploading constants"));
  }
  return placed;
}

DeviceConstants::~DeviceConstants() {
  if (memory_.address != nullptr)
    executor_->Free(MemoryKind::kDevice, memory_.address, memory_.size);
}

absl::Status DeviceConstants::Upload(const std::vector<HostBuffer>& constants) {
  std::vector<int64_t> offsets;
  for (const HostBuffer& constant : constants) {
    offsets.push_back(memory_.size);
    memory_.size += (constant.size() + HostBuffer::kAlignment - 1) & -HostBuffer::kAlignment;
  }
  addresses_.resize(constants.size());
  if (memory_.size == 0) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(memory_.address, executor_->Allocate(MemoryKind::kDevice, memory_.size));
  CHORUS_ASSIGN_OR_RETURN(void* pinned, executor_->Allocate(MemoryKind::kPinnedHost, memory_.size));
  for (size_t i = 0; i < constants.size(); ++i) {
    addresses_[i] = static_cast<std::byte*>(memory_.address) + offsets[i];
    if (constants[i].size() == 0) continue;
    std::memcpy(static_cast<std::byte*>(pinned) + offsets[i], constants[i].data(),
                constants[i].size());
  }
  absl::Status status = CopyAndWait(*executor_, pinned, memory_);
  executor_->Free(MemoryKind::kPinnedHost, pinned, memory_.size);
  return status;
}

}  // namespace chorus::compile
