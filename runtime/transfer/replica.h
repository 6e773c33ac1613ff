#pragma once

#include <array>
#include <memory>
#include <optional>

#include "chorus/runtime/device/allocator.h"
#include "chorus/runtime/device/stream.h"
#include "chorus/runtime/transfer/feed_channel.h"
#include "chorus/runtime/transfer/transferer.h"

namespace chorus {

struct ReplicaSettings {
  MemoryKind default_memory = MemoryKind::kDevice;
  /// By MemoryKind.
  std::array<int64_t, kMemoryKinds> limits = {};
  int64_t staging_bytes = 0;
  bool force_staging = false;
  int64_t feed_items = 0;
  int64_t feed_bytes = 0;
  /// Among the replicas of all processes. Its index if unset.
  std::optional<int> number;
};

/// One replica's machinery: its executor, allocators, streams, staging and feed rings.
///
/// Each stream is filled by one actor, and each transferer is used by its lane's stream alone.
/// Work on the streams may refer to the replica freely, since they stop before the rest goes.
class Replica {
 public:
  Replica(int index, std::shared_ptr<Executor> executor, const ReplicaSettings& settings,
          const WorkerFactory& workers, const std::shared_ptr<Tracer>& tracer);

  int index() const { return index_; }
  /// What programs and messages call it.
  int number() const { return number_; }
  const std::shared_ptr<Executor>& executor() const { return executor_; }
  MemoryKind default_memory() const { return default_memory_; }
  /// Where a leaf lives: in the memory space of its shape, if it names one, or else in `otherwise`.
  static MemoryKind KindOf(const Shape& leaf, MemoryKind otherwise);

  const std::shared_ptr<Allocator>& allocator(MemoryKind kind) const {
    return allocators_[static_cast<int>(kind)];
  }
  int64_t staging_bytes() const { return staging_->in_use(); }
  Stream& stream(Lane lane) { return *streams_[static_cast<int>(lane)]; }
  Transferer& transferer(Lane lane) { return *transferers_[static_cast<int>(lane)]; }
  const std::shared_ptr<InfeedChannel>& infeed() const { return infeed_; }
  const std::shared_ptr<OutfeedChannel>& outfeed() const { return outfeed_; }

  /// Runs `work` on a feed's stream, as an operation of its own, and gives its event.
  EventRef RunOnFeedStream(Lane lane, const char* name,
                           std::function<absl::Status(const TransferContext&)> work);

  int64_t queued_jobs() const;
  /// See Stream.
  void Interrupt();
  void Stop();

 private:
  static constexpr int kLanes = static_cast<int>(Lane::kNone);

  const int index_;
  const int number_;
  const std::shared_ptr<Executor> executor_;
  const MemoryKind default_memory_;
  std::array<std::shared_ptr<Allocator>, kMemoryKinds> allocators_;
  const std::shared_ptr<Allocator> staging_;
  const std::shared_ptr<InfeedChannel> infeed_;
  const std::shared_ptr<OutfeedChannel> outfeed_;
  std::array<std::unique_ptr<Transferer>, kLanes> transferers_;
  std::array<std::unique_ptr<Stream>, kLanes> streams_;
};

}  // namespace chorus
