#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <vector>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/device/executor.h"

namespace chorus::compile {

/// A program's constants where one executor can read them. A host executor shares the originals.
class DeviceConstants {
 public:
  /// Blocks until the constants have arrived.
  static absl::StatusOr<std::unique_ptr<DeviceConstants>> Place(std::shared_ptr<Executor> executor,
                                                                std::vector<HostBuffer> constants);
  DeviceConstants(const DeviceConstants&) = delete;
  DeviceConstants& operator=(const DeviceConstants&) = delete;
  ~DeviceConstants();

  std::byte* address(size_t constant) const { return addresses_[constant]; }

 private:
  explicit DeviceConstants(std::shared_ptr<Executor> executor) : executor_(std::move(executor)) {}
  absl::Status Upload(const std::vector<HostBuffer>& constants);

  std::shared_ptr<Executor> executor_;
  std::vector<HostBuffer> shared_;
  DeviceMemory memory_;
  std::vector<std::byte*> addresses_;
};

}  // namespace chorus::compile
