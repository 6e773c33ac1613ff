#include "chorus/actors/feeds/infeed.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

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
  HearComplaints();
  for (const Literal& item : request.items) {
    request.bytes += item.shape().host_bytes();
    request.borrows |= Borrows(item);
  }
  absl::Status refusal;
  if (const auto mismatch = mismatches_.extract(request.caller.client)) {
    refusal =
        WithContext(mismatch.mapped(), "an earlier item was dropped, and this request is refused");
  } else if (draining_) {
    refusal = RuntimeStopped();
  } else if (waiting_.size() >= kMaxWaiting ||
             (!waiting_.empty() && request.bytes > 0 &&
              waiting_bytes_ + request.bytes > max_waiting_bytes_)) {
    refusal =
        ResourceExhausted(waiting_.size(), " requests with ", waiting_bytes_,
                          " bytes are already waiting for the infeed; wait for their answers");
  }
  if (!refusal.ok()) return Answer(request, refusal);
  if (waiting_.empty()) {
    if (const std::optional<absl::Status> answer = Admit(request)) return Answer(request, *answer);
  }
  waiting_bytes_ += request.bytes;
  waiting_.push_back(std::move(request));
  if (waiting_.size() == 1 || !uninformed_.empty()) Advance();
}

void Infeed::Advance() {
  HearComplaints();
  AdmitWaiting();
  if (!waiting_.empty() && !uninformed_.empty()) ReportFailure();
  if (!waiting_.empty()) {
    channel_.doorbell.Arm();
    AdmitWaiting();
  }
  if (draining_ && waiting_.empty()) {
    channel_.finished = true;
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

void Infeed::ReportFailure() {
  if (failure_.runs_admitted != channel_.runs_admitted) return uninformed_.clear();
  const std::set<ClientId> uninformed = uninformed_;
  Abort(
      [&](const Caller& caller) {
        uninformed_.erase(caller.client);
        return uninformed.contains(caller.client);
      },
      WithContext(failure_.status, "the program that was reading the infeed has failed"));
}

std::optional<absl::Status> Infeed::Admit(Waiting& request) {
  if (!request.end.ok()) {
    if (!channel_.ring.HasSlot()) return std::nullopt;
    channel_.ring.Push({.end = request.end}, 0);
    producers_.clear();
    return absl::OkStatus();
  }
  if (producers_.insert(request.caller.client).second) clients_.insert(request.caller.client);
  for (; request.admitted < request.items.size(); ++request.admitted) {
    const absl::StatusOr<bool> pushed = Push(request);
    if (!pushed.ok()) return pushed.status();
    if (!*pushed) return std::nullopt;
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Infeed::Push(Waiting& request) {
  Literal& value = request.items[request.admitted];
  InfeedItem item = {.shape = (request.shape ? *request.shape : value.shape()).WithoutLayout(),
                     .producer = request.caller.client};
  const int64_t bytes = item.shape.device_bytes();
  if (!channel_.ring.HasRoom(bytes)) return false;
  const Shape form = request.raw ? value.shape() : item.shape;
  Transferer& transferer = replica_.transferer(Lane::kInfeed);
  if (transferer.stager().direct() && !form.is_dynamic() && UsableInPlace(value)) {
    AppendBuffers(value, item.host_leaves);
  } else {
    const std::shared_ptr<Allocator>& allocator = replica_.allocator(replica_.default_memory());
    for (const Shape& leaf : form.Leaves()) {
      if (item.device_leaves.emplace_back(Buffer::Reserve(allocator, leaf.device_bytes())) !=
          nullptr)
        continue;
      // Queued items free memory as they are read.
      if (!channel_.ring.empty() && bytes <= allocator->limit()) return false;
      return ResourceExhausted("out of memory for an infeed item of ", bytes, " bytes, with ",
                               allocator->in_use(), " in use and a limit of ", allocator->limit());
    }
    request.last_upload = item.uploaded = replica_.RunOnFeedStream(
        Lane::kInfeed, "infeed upload",
        [&transferer, value, form, leaves = item.device_leaves](const TransferContext& context) {
          CHORUS_ASSIGN_OR_RETURN(const MemoryList memory, Materialize(leaves));
          return transferer.Upload(context, value, form, memory);
        });
    item.uploaded->When(Event::Stage::kDone,
                        [&upload = *item.uploaded, channel = replica_.infeed()] {
                          if (!upload.succeeded()) channel->doorbell.Ring();
                        });
  }
  value = Literal();
  channel_.ring.Push(std::move(item), bytes);
  return true;
}

void Infeed::Answer(Waiting& request, absl::Status status) {
  if (request.reply == nullptr) return;
  if (!status.ok() && request.admitted > 0)
    status =
        WithContext(status, "after ", request.admitted, " of ", request.items.size(), " items");
  if (!request.borrows || request.last_upload == nullptr) return request.reply->Finish(status);
  request.last_upload->When(Event::Stage::kDone, [reply = std::shared_ptr(std::move(request.reply)),
                                                  status] { reply->Finish(status); });
}

void Infeed::HearComplaints() {
  channel_.complaints.Drain([&](InfeedChannel::Complaint& complaint) {
    if (!complaint.producer) {
      failure_ = std::move(complaint);
      uninformed_ = producers_;
      return;
    }
    const ClientId producer = *complaint.producer;
    const size_t waiting = waiting_.size();
    Abort([&](const Caller& caller) { return caller.client == producer; },
          WithContext(complaint.status, "an earlier item was dropped"));
    if (waiting_.size() == waiting && clients_.contains(producer))
      mismatches_.emplace(producer, std::move(complaint.status));
  });
}

TimePoint Infeed::Abort(absl::FunctionRef<bool(const Caller&)> chosen, const absl::Status& cause) {
  TimePoint earliest = kNever;
  std::deque<Waiting> kept;
  for (Waiting& request : waiting_) {
    if (chosen(request.caller)) {
      waiting_bytes_ -= request.bytes;
      Answer(request, cause);
    } else {
      earliest = std::min(earliest, request.caller.deadline);
      kept.push_back(std::move(request));
    }
  }
  waiting_ = std::move(kept);
  return earliest;
}

void Infeed::ForgetClient(ClientId client, bool crashed) {
  Abort([&](const Caller& caller) { return caller.client == client; }, ClientEnded());
  clients_.erase(client);
  mismatches_.erase(client);
  uninformed_.erase(client);
  if (producers_.erase(client) > 0 && crashed)
    Add({.end = Aborted("the infeed's producer crashed before it closed the stream")});
}

void Infeed::Drain() { draining_ = true; }

void Infeed::Reset(const absl::Status& cause) {
  HearComplaints();
  Abort([](const Caller&) { return true; }, cause);
  while (channel_.ring.Pop()) {
  }
  producers_.clear();
  mismatches_.clear();
  uninformed_.clear();
}

}  // namespace chorus
