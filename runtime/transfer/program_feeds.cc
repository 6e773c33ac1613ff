#include "chorus/runtime/transfer/program_feeds.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr int64_t kLargeBytes = 64 << 10;

// Large items come from the pinned pool, whose pages are warm and need no staging.
absl::StatusOr<Literal> AllocateItem(Replica& replica, const Shape& shape) {
  if (shape.host_bytes() < kLargeBytes) return Literal::Uninitialized(shape);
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

// Whether a literal of this shape has the same bytes as the device has.
bool IsPlain(const Shape& shape) {
  return shape.is_tuple() ? std::ranges::all_of(shape.elements(), IsPlain)
                          : !shape.is_dynamic() && !IsSubByte(shape.type());
}

// Points the first of `leaves` at the memory of `value`, and gives the rest.
std::span<DeviceMemory> PointAt(const Literal& value, std::span<DeviceMemory> leaves) {
  if (!value.shape().is_tuple()) {
    leaves[0] = {value.buffer().data(), value.buffer().size()};
    return leaves.subspan(1);
  }
  for (const Literal& element : value.elements()) leaves = PointAt(element, leaves);
  return leaves;
}

bool Aligned(const HostBuffer& buffer) {
  return reinterpret_cast<uintptr_t>(buffer.data()) % HostBuffer::kAlignment == 0;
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

absl::StatusOr<InfeedItem> ProgramFeeds::NextItemOf(const Shape& shape) {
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
  return item;
}

absl::Status ProgramFeeds::Infeed(const Shape& shape, std::span<const DeviceMemory> leaves) {
  CHORUS_ASSIGN_OR_RETURN(InfeedItem item, NextItemOf(shape));
  if (item.uploaded != nullptr) return CopyFromDevice(item, leaves);
  for (size_t i = 0; i < leaves.size(); ++i)
    CHORUS_RETURN_IF_ERROR(CopyFromHost(item.host_leaves[i], leaves[i]));
  return absl::OkStatus();
}

absl::Status ProgramFeeds::BorrowInfeed(const Shape& shape, std::span<DeviceMemory> leaves,
                                        std::span<const bool> written) {
  borrowed_.clear();
  CHORUS_ASSIGN_OR_RETURN(InfeedItem item, NextItemOf(shape));
  if (item.uploaded != nullptr) return CopyFromDevice(item, leaves);
  for (size_t i = 0; i < leaves.size(); ++i) {
    HostBuffer& leaf = item.host_leaves[i];
    if (written[i] && PassToOutfeed(leaf, leaves[i])) continue;
    if (written[i] || !Aligned(leaf)) {
      CHORUS_RETURN_IF_ERROR(CopyFromHost(leaf, leaves[i]));
    } else {
      leaves[i] = {leaf.data(), leaf.size()};
      borrowed_.push_back(std::move(leaf));
    }
  }
  return absl::OkStatus();
}

// Puts `leaf` in the begun item in place of the memory at `place`, if nobody else can see it.
bool ProgramFeeds::PassToOutfeed(HostBuffer& leaf, DeviceMemory& place) {
  if (!begun_ || leaf.size() < kLargeBytes || !Aligned(leaf) || !detail::IsExclusive(leaf))
    return false;
  std::vector<Literal> parts = begun_->Leaves();
  const auto part = std::ranges::find(
      parts, place.address, [](const Literal& array) -> void* { return array.buffer().data(); });
  if (part == parts.end()) return false;
  place.address = leaf.data();
  *part = Literal(part->shape(), std::move(leaf));
  begun_ = Literal::FromLeaves(begun_->shape(), parts);
  return true;
}

absl::Status ProgramFeeds::CopyFromHost(const HostBuffer& from, DeviceMemory to) {
  return queue_.CopyToDevice(from.data(), to.Slice(0, from.size()));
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

absl::Status ProgramFeeds::AwaitOutfeedRoom(const Shape& shape) {
  OutfeedChannel& channel = *replica_.outfeed();
  return Stall(&channel.ring, "wait for the outfeed", channel.stalled_ns,
               [&] { return channel.ring.HasRoom(shape.device_bytes()); });
}

void ProgramFeeds::Push(OutfeedItem item) {
  OutfeedChannel& channel = *replica_.outfeed();
  const int64_t bytes = item.shape.device_bytes();
  channel.ring.Push(std::move(item), bytes);
  channel.doorbell.RingIfArmed();
}

void ProgramFeeds::BeginOutfeed(const Shape& shape, std::span<DeviceMemory> leaves) {
  begun_.reset();
  if (!replica_.transferer(Lane::kOutfeed).stager().direct() || !IsPlain(shape)) return;
  // If there is no memory now, EndOutfeed tries again and reports it.
  if (absl::StatusOr<Literal> item = AllocateItem(replica_, shape); item.ok())
    PointAt(begun_.emplace(*std::move(item)), leaves);
}

absl::Status ProgramFeeds::EndOutfeed(const Shape& shape, std::span<const DeviceMemory> leaves) {
  if (!begun_) return Outfeed(shape, leaves);
  CHORUS_RETURN_IF_ERROR(AwaitOutfeedRoom(shape));
  Push({.shape = shape, .value = *std::move(begun_), .source = operation_});
  begun_.reset();
  return absl::OkStatus();
}

absl::Status ProgramFeeds::Outfeed(const Shape& shape, std::span<const DeviceMemory> leaves) {
  CHORUS_RETURN_IF_ERROR(AwaitOutfeedRoom(shape));
  OutfeedItem item = {.shape = shape, .source = operation_};
  if (replica_.transferer(Lane::kOutfeed).stager().direct()) {
    CHORUS_RETURN_IF_ERROR(
        DownloadItem(replica_, {queue_, operation_->cancellation()}, shape, leaves, item.value));
  } else {
    CHORUS_RETURN_IF_ERROR(StartDownload(leaves, item));
  }
  Push(std::move(item));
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
