#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <span>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/device/executor.h"

namespace chorus::mesh {

/// Brings a replica's buffers within the host's reach. The pinned memory that this may take grows
/// to the largest collective's and is kept, since allocating it waits for the whole device.
class Stage {
 public:
  using Buffers = std::span<const ReduceBuffer>;

  explicit Stage(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { Free(); }

  /// Runs `body` on `buffers` or on copies of them, and returns once the outputs are in place.
  absl::Status Run(CommandQueue& queue, Buffers buffers,
                   absl::FunctionRef<absl::Status(Buffers)> body);

 private:
  void Free();

  const std::shared_ptr<Executor> executor_;
  DeviceMemory pinned_;
};

}  // namespace chorus::mesh
