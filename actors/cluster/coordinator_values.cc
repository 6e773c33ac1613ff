// Requests that make, read, change and release values.

#include <cstring>

#include "chorus/actors/cluster/coordinator.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/worker.h"
#include "chorus/runtime/transfer/transferer.h"

namespace chorus::cluster {
namespace {

absl::Status NeedsLocalDevices(const char* request) {
  return Unimplemented(request, " deals in the devices' own memory, but they are on workers");
}

class FillingReply final : public Reply {
 public:
  FillingReply(Literal destination, ReplyPtr reply, std::shared_ptr<Worker> copier)
      : destination_(std::move(destination)),
        reply_(std::move(reply)),
        copier_(std::move(copier)) {}

  void Send(ReplyValue value) override {
    if (const auto* items = std::get_if<Items>(&value); items && items->items.size() == 1)
      value = Literal(items->items[0]);
    const auto* const bytes = std::get_if<HostBuffer>(&value);
    const auto* const literal = std::get_if<Literal>(&value);
    if (bytes == nullptr && literal == nullptr) return Fail(Internal("a worker sent no value"));
    const Literal source =
        literal ? *literal : Literal(Shape::Of<uint8_t>({bytes->size()}), *bytes);
    if (const absl::Status status = source.Validate(); !status.ok()) return Fail(status);
    const absl::StatusOr<Literal> view = ViewFor(source.shape(), destination_);
    if (!view.ok()) return Fail(view.status());
    auto copy = [source, view = *view, reply = reply_, raw = bytes != nullptr] {
      CopyLiteral(source, view);
      reply->Send(raw ? ReplyValue(view.buffer()) : ReplyValue(view));
    };
    constexpr int64_t kInlineBytes = 32 << 10;
    source.shape().host_bytes() <= kInlineBytes ? copy() : copier_->Submit(std::move(copy));
  }
  void Fail(const absl::Status& error) override { reply_->Fail(error); }

 private:
  const Literal destination_;
  const std::shared_ptr<Reply> reply_;
  const std::shared_ptr<Worker> copier_;
};

}  // namespace

ReplyPtr Coordinator::Filling(Literal destination, ReplyPtr reply) const {
  return std::make_unique<FillingReply>(std::move(destination), std::move(reply), hooks_.copier);
}

absl::StatusOr<const Directory::Value*> Coordinator::Find(Handle handle,
                                                          std::optional<int> replica) const {
  CHORUS_ASSIGN_OR_RETURN(const Directory::Value* value, directory_.Find(handle));
  if (!replica) replica = value->replica;
  CHORUS_RETURN_IF_ERROR(CheckHealth(replica));
  if (value->replica && value->replica != replica)
    return InvalidArgument("handle ", handle.id, " has no buffer on replica ", *replica);
  for (int worker = 0; value->epoch < epoch_ && worker < workers(); ++worker) {
    const Member& member = members_[worker];
    if (value->epoch < member.epoch && (!replica || WorkerOf(*replica) == worker))
      return Unavailable("handle ", handle.id, " was lost: ", member.loss.message());
  }
  return value;
}

void Coordinator::AnswerWhen(Task& task, ReplyWhen when) {
  task.early = when == ReplyWhen::kAccepted;
  task.mode = task.early ? CallMode::kEarly : CallMode::kPlain;
}

void Coordinator::MakesHandles(Task& task, std::optional<int> replica, std::string tag,
                               int64_t epoch) {
  task.conclude = [=, this, tag = std::move(tag)](Task& done) -> absl::StatusOr<ReplyValue> {
    if (done.orphaned) return ClientEnded();
    const Answer& answer = done.parts[0].answer;
    std::vector<Handle> handles = HandlesIn(answer);
    for (const Handle handle : handles)
      directory_.Add(handle, {replica, epoch, tag, done.caller.client});
    if (std::holds_alternative<Handle>(answer)) return handles[0];
    return Handles{std::move(handles)};
  };
}

absl::Status Coordinator::Start(Task& task, Upload& upload) {
  const std::vector<Literal> values = std::move(upload.values);
  const size_t replicas = upload.replica ? 1 : replicas_;
  if (values.size() != 1 && values.size() != replicas) {
    return InvalidArgument("an upload takes one value, or one for each of its ", replicas,
                           " replicas, but got ", values.size());
  }
  CHORUS_ASSIGN_OR_RETURN(upload.shape, DeviceShapeFor(values[0], upload.shape));
  for (size_t i = 1; i < values.size(); ++i) {
    CHORUS_RETURN_IF_ERROR(
        WithContext(DeviceShapeFor(values[i], upload.shape).status(), "the value for replica ", i));
  }
  const std::optional<int> replica = upload.replica;
  CHORUS_RETURN_IF_ERROR(CheckHealth(replica));
  AnswerWhen(task, std::exchange(upload.reply, ReplyWhen::kAccepted));
  MakesHandles(task, replica, upload.tag, epoch_);
  if (replica) upload.replica = IndexOf(*replica);
  const uint64_t id = directory_.ReserveHandles(1);
  for (const int worker : WorkersOf(replica)) {
    upload.values.clear();
    for (size_t i = values.size() == 1 ? 0 : worker; i < values.size(); i += workers())
      upload.values.push_back(values[i]);
    dispatcher_.Send(task, worker, upload, id);
  }
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, Allocate& allocate) {
  const std::optional<int> replica = allocate.replica;
  CHORUS_RETURN_IF_ERROR(allocate.shape.Validate());
  CHORUS_RETURN_IF_ERROR(CheckHealth(replica));
  AnswerWhen(task, std::exchange(allocate.reply, ReplyWhen::kAccepted));
  MakesHandles(task, replica, allocate.tag, epoch_);
  if (replica) allocate.replica = IndexOf(*replica);
  const uint64_t id = directory_.ReserveHandles(1);
  for (const int worker : WorkersOf(replica)) dispatcher_.Send(task, worker, allocate, id);
  return absl::OkStatus();
}

template <class Message>
absl::Status Coordinator::SendToOwner(Task& task, Message& request, Handle handle, int& replica) {
  CHORUS_RETURN_IF_ERROR(Find(handle, replica).status());
  const int worker = WorkerOf(std::exchange(replica, IndexOf(replica)));
  dispatcher_.Send(task, worker, std::move(request));
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, Download& download) {
  if (download.layout) CHORUS_RETURN_IF_ERROR(download.layout->Validate());
  return SendToOwner(task, download, download.handle, download.replica);
}

absl::Status Coordinator::Start(Task& task, DownloadInto& download) {
  CHORUS_RETURN_IF_ERROR(download.destination.Validate());
  Download plain = {download.handle, download.replica, download.destination.shape()};
  task.reply = Filling(std::move(download.destination), std::move(task.reply));
  return Start(task, plain);
}

absl::Status Coordinator::Start(Task& task, ReadShape& read) {
  return SendToOwner(task, read, read.handle, read.replica);
}

absl::Status Coordinator::Start(Task& task, WriteBytes& write) {
  return SendToOwner(task, write, write.to.handle, write.to.replica);
}

absl::Status Coordinator::Start(Task& task, ReadBytes& read) {
  return SendToOwner(task, read, read.from.handle, read.from.replica);
}

absl::Status Coordinator::Start(Task& task, ReadBytesInto& read) {
  ReadBytes plain = {read.from, read.destination.size()};
  task.reply = Filling(Literal(Shape::Of<uint8_t>({*plain.size}), std::move(read.destination)),
                       std::move(task.reply));
  return Start(task, plain);
}

absl::Status Coordinator::Start(Task& task, CopyBytes& copy) {
  CHORUS_RETURN_IF_ERROR(Find(copy.from.handle, copy.from.replica).status());
  CHORUS_RETURN_IF_ERROR(Find(copy.to.handle, copy.to.replica).status());
  if (WorkerOf(copy.from.replica) == WorkerOf(copy.to.replica)) {
    AnswerWhen(task, std::exchange(copy.reply, ReplyWhen::kAccepted));
    copy.from.replica = IndexOf(copy.from.replica);
    return SendToOwner(task, copy, copy.to.handle, copy.to.replica);
  }
  // Between workers the bytes come through here, and later requests must see them written.
  task.holds_others = true;
  task.next_round = [this, to = copy.to](Task& same) {
    const auto* const bytes = std::get_if<HostBuffer>(&same.earlier);
    if (bytes == nullptr) return Internal("a worker sent no bytes");
    WriteBytes write = {to, *bytes};
    return Start(same, write);
  };
  ReadBytes read = {copy.from, copy.size};
  return Start(task, read);
}

absl::Status Coordinator::Start(Task& task, Advise& advise) {
  CHORUS_ASSIGN_OR_RETURN(const Directory::Value* value, Find(advise.handle, std::nullopt));
  for (const int worker : WorkersOf(value->replica)) dispatcher_.Send(task, worker, advise);
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, Await& await) {
  std::vector<Await> shares(workers());
  for (const Handle handle : await.handles) {
    CHORUS_ASSIGN_OR_RETURN(const Directory::Value* value, Find(handle, std::nullopt));
    for (const int worker : WorkersOf(value->replica)) shares[worker].handles.push_back(handle);
  }
  for (int worker = 0; worker < workers(); ++worker) {
    if (!shares[worker].handles.empty()) dispatcher_.Send(task, worker, std::move(shares[worker]));
  }
  return absl::OkStatus();
}

absl::Status Coordinator::Start(Task& task, Deconstruct& deconstruct) {
  CHORUS_ASSIGN_OR_RETURN(const Directory::Value* tuple, directory_.Find(deconstruct.tuple));
  std::vector<int> holders = WorkersOf(tuple->replica);
  std::erase_if(holders, [&](int worker) { return tuple->epoch < members_[worker].epoch; });
  if (holders.empty()) return Find(deconstruct.tuple, std::nullopt).status();
  // Only the workers know how many parts there are, so any number of ids must be free.
  const uint64_t first = directory_.ReserveHandles(0);
  task.holds_others = true;
  task.on_end = [this](const Task& ended) {
    size_t parts = 0;
    for (const Task::Part& part : ended.parts)
      parts = std::max(parts, HandlesIn(part.answer).size());
    directory_.ReserveHandles(static_cast<int64_t>(parts));
  };
  MakesHandles(task, tuple->replica, tuple->tag, tuple->epoch);
  for (const int worker : holders) dispatcher_.Send(task, worker, deconstruct, first);
  return absl::OkStatus();
}

absl::Status Coordinator::Remove(const std::vector<Handle>& handles, Directory::Fate fate) {
  absl::Status status;
  std::vector<Release> shares(workers());
  for (const Handle handle : handles) {
    if (const std::optional<Directory::Value> value = directory_.Remove(handle, fate)) {
      for (const int worker : WorkersOf(value->replica)) shares[worker].handles.push_back(handle);
    } else if (status.ok()) {
      status = directory_.Find(handle).status();
    }
  }
  for (int worker = 0; worker < workers(); ++worker) {
    if (!shares[worker].handles.empty()) dispatcher_.Post(worker, std::move(shares[worker]));
  }
  return status;
}

absl::Status Coordinator::Start(Task& /*task*/, Release& release) {
  return Remove(release.handles, Directory::Fate::kReleased);
}

absl::Status Coordinator::Start(Task& /*task*/, AllocatePinned& /*allocate*/) {
  return NeedsLocalDevices("AllocatePinned");
}

absl::Status Coordinator::Start(Task& /*task*/, Register& /*registration*/) {
  return NeedsLocalDevices("Register");
}

absl::Status Coordinator::Start(Task& /*task*/, Resolve& resolve) {
  CHORUS_RETURN_IF_ERROR(directory_.Find(resolve.handle).status());
  return NeedsLocalDevices("Resolve");
}

}  // namespace chorus::cluster
