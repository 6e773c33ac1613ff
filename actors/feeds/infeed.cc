#include "chorus/actors/feeds/infeed.h"

#include <algorithm>

#include "chorus/actors/feeds/transfers.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

// Whether a literal's bytes are as the device has them, and ours to keep.
bool UsableInPlace(const Literal& value) {
  if (value.shape().is_tuple()) return std::ranges::all_of(value.elements(), UsableInPlace);
  return value.shape().is_row_major() && !IsSubByte(value.shape().type()) && !Borrows(value);
}

void AppendBuffers(const Literal& value, absl::InlinedVector<HostBuffer, 2>& buffers) {
  if (!value.shape().is_tuple()) buffers.push_back(value.buffer());
  for (const Literal& element : value.elements()) AppendBuffers(element, buffers);
}

}  // namespace

void Infeed::On(Enqueue& enqueue, const Caller& caller, ReplyPtr reply) {
  Waiting request = {.caller = caller,
                     .reply = std::move(reply),
                     .items = std::move(enqueue.items),
                     .shape = std::move(enqueue.shape)};
  for (size_t i = 0; i < request.items.size(); ++i) {
    const absl::Status status = DeviceShapeFor(request.items[i], request.shape).status();
    if (!status.ok()) return request.reply->Fail(WithContext(status, "item ", i));
  }
  Add(std::move(request));
}

void Infeed::On(EnqueueBytes& enqueue, const Caller& caller, ReplyPtr reply) {
  if (const absl::Status status = enqueue.shape.Validate(); !status.ok())
    return reply->Fail(status);
  if (std::ssize(enqueue.leaves) != enqueue.shape.leaf_count()) {
    return reply->Fail(InvalidArgument(enqueue.shape.ToString(), " has ",
                                       enqueue.shape.leaf_count(), " leaves, but got ",
                                       enqueue.leaves.size()));
  }
  std::vector<Literal> leaves;
  for (const Shape& leaf : enqueue.shape.Leaves()) {
    HostBuffer& bytes = enqueue.leaves[leaves.size()];
    if (const absl::Status status = bytes.Validate(); !status.ok()) return reply->Fail(status);
    if (bytes.size() != leaf.device_bytes()) {
      return reply->Fail(InvalidArgument(leaf.ToString(), " takes ", leaf.device_bytes(),
                                         " bytes on a device, but got ", bytes.size()));
    }
    leaves.emplace_back(Shape::Of<uint8_t>({leaf.device_bytes()}), std::move(bytes));
  }
  Add({.caller = caller,
       .reply = std::move(reply),
       .items = {Literal::Tuple(std::move(leaves))},
       .shape = enqueue.shape,
       .raw = true});
}

void Infeed::On(Close& /*close*/, const Caller& caller, ReplyPtr reply) {
  Add({.caller = caller, .reply = std::move(reply), .end = OutOfRange("the infeed is closed")});
}

void Infeed::On(Discard& /*discard*/, const Caller& /*caller*/, ReplyPtr reply) {
  Reset(Cancelled("the infeed's items were discarded"));
  reply->Send(Done());
}

void Infeed::Add(Waiting request) {
  for (const Literal& item : request.items) {
    request.bytes += item.shape().host_bytes();
    request.borrows |= Borrows(item);
  }
  absl::Status refusal;
  if (const auto earlier = refusals_.extract(request.caller.client)) {
    refusal = earlier.mapped();
  } else if (draining_) {
    refusal = RuntimeStopped();
  } else if (waiting_.size() >= kMaxWaiting ||
             (!waiting_.empty() && request.bytes > 0 &&
              waiting_bytes_ + request.bytes > 16 * channel_.ring.max_bytes())) {
    refusal =
        ResourceExhausted(waiting_.size(), " requests with ", waiting_bytes_,
                          " bytes are already waiting for the infeed; wait for their answers");
  }
  if (!refusal.ok()) return Answer(request, refusal);

  request.source = SourceFor(request.caller.client);
  if (!request.end.ok()) EndStream();
  if (waiting_.empty()) {
    if (const std::optional<absl::Status> answer = Admit(request)) return Answer(request, *answer);
  }
  waiting_bytes_ += request.bytes;
  waiting_.push_back(std::move(request));
  if (waiting_.size() == 1 || !failure_.ok() || !reserved_.empty()) Advance();
}

Infeed::SourceRef Infeed::SourceFor(ClientId producer) {
  SourceRef& source = open_[producer];
  if (source != nullptr) return source;
  source = std::make_shared<Source>();
  source->producer = producer;
  source->stream = stream_;
  source->number = sources_made_++;
  producers_.insert(producer);
  if (const auto failed = failed_owners_.find(producer); failed != failed_owners_.end())
    Reserve(source, producer, failed->second.owner_ended);
  return source;
}

void Infeed::EndStream() {
  ++stream_;
  std::erase_if(failed_owners_, [](const auto& entry) { return !entry.second.owner_ended; });
  open_.clear();
}

void Infeed::Advance() {
  HearNews();
  DropLeftovers();
  AdmitWaiting();
  if (!waiting_.empty() && !failure_.ok()) ReportFailure();
  if (!waiting_.empty()) {
    channel_.ring_bell.Arm();
    AdmitWaiting();
  }
  if (draining_ && waiting_.empty()) {
    channels_->infeed_finished = true;
    Wake(&channel_.ring);
  }
}

void Infeed::AdmitWaiting() {
  while (!waiting_.empty()) {
    const std::optional<absl::Status> answer = Admit(waiting_.front());
    if (!answer) return;
    Answer(waiting_.front(), *answer);
    waiting_bytes_ -= waiting_.front().bytes;
    waiting_.pop_front();
  }
}

std::optional<absl::Status> Infeed::Admit(Waiting& request) {
  if (!request.end.ok()) {
    if (!channel_.ring.HasSlot()) return std::nullopt;
    Push({.end = request.end}, 0, request.source);
  }
  for (; request.admitted < request.items.size(); ++request.admitted) {
    const absl::StatusOr<bool> pushed = PushItem(request);
    if (!pushed.ok()) return pushed.status();
    if (!*pushed) return std::nullopt;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Infeed::PushItem(Waiting& request) {
  Literal& value = request.items[request.admitted];
  InfeedItem item = {.shape = (request.shape ? *request.shape : value.shape()).WithoutLayout()};
  const int64_t bytes = item.shape.device_bytes();
  // Read before the budget, so that memory which is freed meanwhile is waited for.
  const int64_t staged = channels_->staged_items;
  const int64_t returned = channels_->outfeed_returns;
  if (!channel_.ring.HasRoom(bytes) ||
      !channel_.ring.Admits(staged, channels_->staged_bytes, bytes))
    return false;

  const Shape form = request.raw ? value.shape() : item.shape;
  if (direct_ && !form.is_dynamic() && UsableInPlace(value)) {
    AppendBuffers(value, item.host_leaves);
  } else {
    item.staged = StagedItem::Reserve(channels_, /*infeed=*/true, bytes);
    if (item.staged == nullptr) {
      const Budget& budget = *channels_->budget;
      const bool some_will_be_freed = staged > 0 || channels_->outfeed_claims > returned;
      if (some_will_be_freed && bytes <= budget.limit()) return false;
      return ResourceExhausted("out of memory for an infeed item of ", bytes, " bytes, with ",
                               budget.in_use(), " in use and a limit of ", budget.limit());
    }
    request.last_upload = item.staged->uploaded = std::make_shared<Event>();
    Post(device_, FeedTransfer{{}, UploadItem{item.staged, value, form}, request.last_upload});
  }
  value = Literal();
  Push(std::move(item), bytes, request.source);
  return true;
}

void Infeed::Push(InfeedItem entry, int64_t bytes, const SourceRef& source) {
  entry.source = source;
  channel_.ring.Push(std::move(entry), bytes);
  if (segments_.empty() || segments_.back().source != source) {
    TrimSegments();
    segments_.push_back({source});
  }
  segments_.back().end = channel_.ring.pushed();
}

void Infeed::Answer(Waiting& request, absl::Status status) {
  if (request.reply == nullptr) return;
  if (!status.ok() && request.admitted > 0)
    status =
        WithContext(status, "after ", request.admitted, " of ", request.items.size(), " items");
  if (!request.borrows || request.last_upload == nullptr) return request.reply->Finish(status);
  request.last_upload->When(Event::Stage::kDone,
                            [reply = std::move(request.reply), status] { reply->Finish(status); });
}

int Infeed::FailWaiting(absl::FunctionRef<bool(const Waiting&)> chosen, const absl::Status& cause) {
  return static_cast<int>(std::erase_if(waiting_, [&](Waiting& request) {
    if (!chosen(request)) return false;
    waiting_bytes_ -= request.bytes;
    Answer(request, cause);
    return true;
  }));
}

TimePoint Infeed::Abort(absl::FunctionRef<bool(const Caller&)> chosen, const absl::Status& cause) {
  FailWaiting([&](const Waiting& request) { return chosen(request.caller); }, cause);
  TimePoint earliest = kNever;
  for (const Waiting& request : waiting_) earliest = std::min(earliest, request.caller.deadline);
  return earliest;
}

void Infeed::ForgetClient(ClientId client, bool crashed) {
  HearNews();
  for (auto& [id, run] : runs_) run.owner_ended |= run.owner == client;
  for (const SourceRef& source : reserved_) source->heir_ended |= source->heir == client;
  refusals_.erase(client);
  failed_owners_.erase(client);
  if (producers_.erase(client) == 0) return;

  // Each stream that loses something of the client's ends with a failure in its place.
  const auto abandon = [&](const SourceRef& source) {
    return Waiting{.end = Aborted("the infeed's producer ",
                                  crashed ? "crashed before it closed the stream"
                                          : "ended while its requests were waiting for room"),
                   .source = source};
  };
  std::optional<int64_t> ended_stream;
  std::erase_if(waiting_, [&](Waiting& request) {
    if (request.caller.client != client) return false;
    waiting_bytes_ -= request.bytes;
    Answer(request, CancelledWithClient());
    if (std::exchange(ended_stream, request.source->stream) == request.source->stream) return true;
    request = abandon(request.source);
    return false;
  });
  const auto open = open_.extract(client);
  if (open && crashed && ended_stream != stream_) waiting_.push_back(abandon(open.mapped()));
  if ((open && crashed) || ended_stream == stream_) EndStream();
}

void Infeed::Reset(const absl::Status& cause) {
  FailWaiting([](const Waiting& /*request*/) { return true; }, cause);
  while (channel_.ring.Pop()) {
  }
  EndStream();
  segments_.clear();
  reserved_.clear();
  refusals_.clear();
  failure_ = absl::OkStatus();
}

}  // namespace chorus
