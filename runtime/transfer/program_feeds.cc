#include "chorus/runtime/transfer/program_feeds.h"

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Large items come from the pinned pool, whose pages are warm and need no staging.
absl::StatusOr<Literal> AllocateItem(Replica& replica, const Shape& shape) {
  constexpr int64_t kPooledFrom = 64 << 10;
  if (shape.host_bytes() < kPooledFrom) return Literal::Uninitialized(shape);
  if (!shape.is_tuple()) {
    absl::StatusOr<HostBuffer> pinned =
        TakePinned(replica.allocator(MemoryKind::kPinnedHost), shape.host_bytes());
    return pinned.ok() ? Literal(shape, *std::move(pinned)) : Literal::Uninitialized(shape);
  }
  std::vector<Literal> elements;
  for (const Shape& element : shape.elements()) {
    CHORUS_ASSIGN_OR_RETURN(elements.emplace_back(), AllocateItem(replica, element));
  }
  return Literal::Tuple(std::move(elements));
}

absl::Status DownloadItem(Replica& replica, const TransferContext& context, const Shape& shape,
                          std::span<const DeviceMemory> leaves, Literal& value) {
  Transferer& transferer = replica.transferer(Lane::kOutfeed);
  CHORUS_ASSIGN_OR_RETURN(const Shape actual, transferer.shapes().Read(context, shape, leaves));
  CHORUS_ASSIGN_OR_RETURN(value, AllocateItem(replica, actual));
  return transferer.Download(context, leaves, value);
}

}  // namespace

absl::Status ProgramFeeds::Stall(const void* channel, const char* reason,
                                 std::atomic<int64_t>& total_ns, absl::FunctionRef<bool()> ready) {
  const Cancellation& cancellation = operation_->cancellation();
  if (!ready()) {
    if (observer_ != nullptr) observer_->Begin("feed", reason);
    const int64_t start = Tracer::Now();
    WaitUntil(channel, [&] { return ready() || cancellation.cancelled(); });
    total_ns += Tracer::Now() - start;
    if (observer_ != nullptr) observer_->End();
  }
  return cancellation.status();
}

absl::StatusOr<InfeedItem> ProgramFeeds::NextItem() {
  InfeedChannel& channel = *replica_.infeed();
  while (true) {
    CHORUS_RETURN_IF_ERROR(Stall(&channel.ring, "wait for the infeed", channel.stalled_ns,
                                 [&] { return !channel.ring.empty() || channel.finished; }));
    const bool finished = channel.finished;
    if (std::optional<InfeedItem> item = channel.ring.Pop()) {
      channel.doorbell.RingIfArmed();
      return *std::move(item);
    }
    if (finished) return OutOfRange("the infeed is closed");
  }
}

absl::Status ProgramFeeds::Infeed(const Shape& shape, std::span<const DeviceMemory> leaves) {
  CHORUS_ASSIGN_OR_RETURN(InfeedItem item, NextItem());
  CHORUS_RETURN_IF_ERROR(item.end);
  if (!item.shape.Compatible(shape)) {
    const absl::Status mismatch =
        InvalidArgument("the program expects ", shape.ToString(),
                        " from its infeed, but the item is ", item.shape.ToString());
    InfeedChannel& channel = *replica_.infeed();
    channel.complaints.Push({mismatch, item.producer});
    channel.doorbell.Ring();
    return mismatch;
  }
  if (item.uploaded != nullptr) return CopyFromDevice(item, leaves);
  for (size_t i = 0; i < leaves.size(); ++i) {
    CHORUS_RETURN_IF_ERROR(queue_.CopyToDevice(item.host_leaves[i].data(),
                                               leaves[i].Slice(0, item.host_leaves[i].size())));
  }
  return absl::OkStatus();
}

absl::Status ProgramFeeds::CopyFromDevice(InfeedItem& item, std::span<const DeviceMemory> leaves) {
  const Event& uploaded = *item.uploaded;
  CHORUS_RETURN_IF_ERROR(Stall(&uploaded, "wait for the infeed", replica_.infeed()->stalled_ns,
                               [&] { return uploaded.reached(Event::Stage::kRecorded); }));
  const FenceRef fence = uploaded.fence();
  absl::Status status = fence != nullptr ? queue_.WaitFor(*fence) : uploaded.status();
  for (size_t i = 0; i < leaves.size() && status.ok(); ++i)
    status = queue_.Copy(item.device_leaves[i]->memory(), leaves[i]);
  return KeepUntilDone(item.device_leaves, std::move(status)).status();
}

absl::StatusOr<FenceRef> ProgramFeeds::KeepUntilDone(const BufferList& buffers,
                                                     absl::Status issued) {
  absl::StatusOr<FenceRef> fence = issued.ok() ? queue_.Record() : std::move(issued);
  if (!fence.ok()) {
    queue_.Synchronize().IgnoreError();
  } else if (*fence != nullptr) {
    (*fence)->OnDone([buffers](const absl::Status&) {});
  }
  return fence;
}

absl::Status ProgramFeeds::Outfeed(const Shape& shape, std::span<const DeviceMemory> leaves) {
  OutfeedChannel& channel = *replica_.outfeed();
  CHORUS_RETURN_IF_ERROR(Stall(&channel.ring, "wait for the outfeed", channel.stalled_ns,
                               [&] { return channel.ring.HasRoom(shape.device_bytes()); }));
  OutfeedItem item = {.shape = shape, .source = operation_};
  if (replica_.transferer(Lane::kOutfeed).stager().direct()) {
    CHORUS_RETURN_IF_ERROR(
        DownloadItem(replica_, {queue_, operation_->cancellation()}, shape, leaves, item.value));
  } else {
    CHORUS_RETURN_IF_ERROR(StartDownload(leaves, item));
  }
  channel.ring.Push(std::move(item), shape.device_bytes());
  channel.doorbell.RingIfArmed();
  return absl::OkStatus();
}

// Copies the item aside on the device, so that the program goes on while it is downloaded.
absl::Status ProgramFeeds::StartDownload(std::span<const DeviceMemory> leaves, OutfeedItem& item) {
  const std::shared_ptr<Allocator>& allocator = replica_.allocator(replica_.default_memory());
  BufferList copies;
  for (const DeviceMemory& leaf : leaves) {
    if (copies.emplace_back(Buffer::Reserve(allocator, leaf.size)) == nullptr) {
      return ResourceExhausted("out of memory for an outfeed item of shape ", item.shape.ToString(),
                               ", with ", allocator->in_use(), " bytes in use and a limit of ",
                               allocator->limit());
    }
  }
  CHORUS_ASSIGN_OR_RETURN(const MemoryList memory, Materialize(copies));
  absl::Status status;
  for (size_t i = 0; i < leaves.size() && status.ok(); ++i)
    status = queue_.Copy(leaves[i], memory[i]);
  CHORUS_ASSIGN_OR_RETURN(const FenceRef copied, KeepUntilDone(copies, std::move(status)));
  item.download = std::make_shared<Literal>();
  item.downloaded =
      replica_.RunOnFeedStream(Lane::kOutfeed, "outfeed download",
                               [&replica = replica_, copies, memory, copied, shape = item.shape,
                                value = item.download](const TransferContext& context) {
                                 if (copied != nullptr)
                                   CHORUS_RETURN_IF_ERROR(context.queue.WaitFor(*copied));
                                 return DownloadItem(replica, context, shape, memory, *value);
                               });
  return absl::OkStatus();
}

std::function<void(const absl::Status&)> ProgramFeeds::Announce(const Replica& replica,
                                                                const ExecutionNeeds& needs,
                                                                bool closes) {
  const auto infeed = needs.infeed ? replica.infeed() : nullptr;
  const auto outfeed = needs.outfeed ? replica.outfeed() : nullptr;
  if (infeed != nullptr) ++infeed->runs_admitted;
  if (outfeed != nullptr) {
    outfeed->read_at_admission = outfeed->ring.popped();
    ++outfeed->runs_admitted;
  }
  return [infeed, outfeed, closes](const absl::Status& status) {
    if (infeed != nullptr) {
      const int64_t ended = ++infeed->runs_ended;
      if (!status.ok() && ended == infeed->runs_admitted) {
        infeed->complaints.Push({status, std::nullopt, ended});
        infeed->doorbell.Ring();
      }
    }
    if (outfeed != nullptr && (closes || !status.ok())) {
      outfeed->ends.Push({outfeed->ring.pushed(), status, outfeed->runs_admitted});
      outfeed->doorbell.Ring();
    }
  };
}

}  // namespace chorus
