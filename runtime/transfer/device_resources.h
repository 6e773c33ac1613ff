#pragma once

#include <array>
#include <functional>
#include <memory>

#include "chorus/runtime/device/allocator.h"
#include "chorus/runtime/device/stream.h"
#include "chorus/runtime/transfer/transferer.h"

namespace chorus {

enum class StreamKind : uint8_t { kCompute, kUpload, kDownload, kInfeed, kOutfeed };

struct DeviceSettings {
  /// The replica's number in its runtime.
  int replica = 0;
  MemoryKind default_memory = MemoryKind::kDevice;
  Budgets budgets;
  int64_t staging_bytes = 0;
  bool force_staging = false;
};

/// What a device actor owns of its device: the executor, allocators, streams and staging.
///
/// Each transferer is used by its own stream alone. Jobs may refer to all of this freely, since the
/// streams stop before the rest goes.
class DeviceResources {
 public:
  DeviceResources(std::shared_ptr<Executor> executor, const DeviceSettings& settings,
                  ThreadGroup& threads, const std::shared_ptr<Tracer>& tracer);
  /// Blocks until the threads have ended and the device is quiet, and frees the pools.
  ~DeviceResources();

  const std::shared_ptr<Executor>& executor() const { return executor_; }
  const std::shared_ptr<Allocator>& allocator(MemoryKind kind) const {
    return allocators_[static_cast<int>(kind)];
  }
  const std::shared_ptr<Allocator>& default_allocator() const { return allocator(default_memory_); }
  int64_t staging_bytes() const { return staging_->budget().in_use(); }
  Stream& stream(StreamKind kind) { return *streams_[static_cast<int>(kind)]; }
  Transferer& transferer(StreamKind kind) { return *transferers_[static_cast<int>(kind)]; }

  /// Runs `work` on a feed's stream, and drops it before `done` is done. Safe on any thread.
  void RunOnFeedStream(StreamKind kind, const char* name, EventRef done,
                       std::function<absl::Status(const TransferContext&)> work);

 private:
  static constexpr int kStreams = static_cast<int>(StreamKind::kOutfeed) + 1;

  const std::shared_ptr<Executor> executor_;
  const MemoryKind default_memory_;
  std::array<std::shared_ptr<Allocator>, kMemoryKinds> allocators_;
  const std::shared_ptr<Allocator> staging_;
  std::array<std::unique_ptr<Transferer>, kStreams> transferers_;
  std::array<std::unique_ptr<Stream>, kStreams> streams_;
};

}  // namespace chorus
