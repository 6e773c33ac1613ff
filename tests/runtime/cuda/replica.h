#pragma once

#include <absl/status/statusor.h>

#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/executor.h"

namespace chorus::testing {

/// An executor with a queue, and memory that is freed with it. It asserts nothing, so any thread
/// may use it.
class Replica {
 public:
  explicit Replica(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}
  Replica(const Replica&) = delete;
  ~Replica() {
    queue_.reset();
    for (const auto& [kind, memory] : owned_) executor_->Free(kind, memory.address, memory.size);
  }

  Executor& executor() { return *executor_; }
  CommandQueue& queue() { return *queue_; }

  /// Runs `work` with the queue entered, and waits for its commands.
  template <class Work>
  absl::Status Run(Work work) {
    if (queue_ == nullptr) {
      CHORUS_ASSIGN_OR_RETURN(queue_, executor_->CreateQueue());
    }
    CHORUS_RETURN_IF_ERROR(queue_->Enter());
    absl::Status status = work(*queue_);
    status.Update(queue_->Synchronize());
    queue_->Leave();
    return status;
  }

  absl::StatusOr<DeviceMemory> Allocate(int64_t size, MemoryKind kind = MemoryKind::kDevice) {
    CHORUS_ASSIGN_OR_RETURN(void* address, executor_->Allocate(kind, size));
    return owned_.emplace_back(kind, DeviceMemory{address, size}).second;
  }

  /// Inside Run. The copy is left on the queue.
  template <class T>
  absl::StatusOr<DeviceMemory> Upload(const std::vector<T>& values) {
    const int64_t size = values.size() * sizeof(T);
    CHORUS_ASSIGN_OR_RETURN(const DeviceMemory pinned, Allocate(size, MemoryKind::kPinnedHost));
    CHORUS_ASSIGN_OR_RETURN(const DeviceMemory memory, Allocate(size));
    if (size > 0) std::memcpy(pinned.address, values.data(), size);
    CHORUS_RETURN_IF_ERROR(queue_->CopyToDevice(pinned.address, memory));
    return memory;
  }

  /// Inside Run.
  template <class T>
  absl::StatusOr<std::vector<T>> Download(DeviceMemory memory) {
    CHORUS_ASSIGN_OR_RETURN(const DeviceMemory pinned,
                            Allocate(memory.size, MemoryKind::kPinnedHost));
    CHORUS_RETURN_IF_ERROR(queue_->CopyToHost(memory, pinned.address));
    CHORUS_RETURN_IF_ERROR(queue_->Synchronize());
    const auto* values = static_cast<const T*>(pinned.address);
    return std::vector<T>(values, values + memory.size / sizeof(T));
  }

 private:
  std::shared_ptr<Executor> executor_;
  std::unique_ptr<CommandQueue> queue_;
  std::vector<std::pair<MemoryKind, DeviceMemory>> owned_;
};

}  // namespace chorus::testing
