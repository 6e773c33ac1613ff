#pragma once

#include <memory>
#include <optional>

#include "chorus/runtime/device/executable.h"
#include "chorus/runtime/transfer/replica.h"

namespace chorus {

/// A replica's feeds as one execution sees them, on the compute stream.
class ProgramFeeds final : public FeedPort {
 public:
  /// `observer` may be null.
  ProgramFeeds(Replica& replica, CommandQueue& queue, const OperationRef& operation,
               StepObserver* observer)
      : replica_(replica), queue_(queue), operation_(operation), observer_(observer) {}

  absl::Status Infeed(const Shape& shape, std::span<const DeviceMemory> leaves) override;
  absl::Status Outfeed(const Shape& shape, std::span<const DeviceMemory> leaves) override;
  absl::Status BorrowInfeed(const Shape& shape, std::span<DeviceMemory> leaves,
                            std::span<const bool> written) override;
  void BeginOutfeed(const Shape& shape, std::span<DeviceMemory> leaves) override;
  absl::Status EndOutfeed(const Shape& shape, std::span<const DeviceMemory> leaves) override;

  /// Tells the feeds that an execution with `needs` has been admitted, and gives the job's
  /// epilogue, which tells them how it ended. A success ends the outfeed's stream if `closes`.
  static std::function<void(const absl::Status&)> Announce(const Replica& replica,
                                                           const ExecutionNeeds& needs,
                                                           bool closes);

 private:
  absl::Status Stall(const void* channel, const char* reason, std::atomic<int64_t>& total_ns,
                     absl::FunctionRef<bool()> ready);
  absl::StatusOr<InfeedItem> NextItem();
  absl::StatusOr<InfeedItem> NextItemOf(const Shape& shape);
  bool PassToOutfeed(HostBuffer& leaf, DeviceMemory& place);
  absl::Status CopyFromHost(const HostBuffer& from, DeviceMemory to);
  absl::Status AwaitOutfeedRoom(const Shape& shape);
  void Push(OutfeedItem item);
  absl::Status CopyFromDevice(InfeedItem& item, std::span<const DeviceMemory> leaves);
  absl::Status StartDownload(std::span<const DeviceMemory> leaves, OutfeedItem& item);
  absl::StatusOr<FenceRef> KeepUntilDone(const BufferList& buffers, absl::Status issued);

  Replica& replica_;
  CommandQueue& queue_;
  const OperationRef& operation_;
  StepObserver* const observer_;
  // The memory of the items that a loop's current step works on.
  absl::InlinedVector<HostBuffer, 2> borrowed_;
  std::optional<Literal> begun_;
};

}  // namespace chorus
