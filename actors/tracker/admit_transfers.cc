// Whole values: to and from the devices, and between them.

#include <algorithm>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/shared_upload.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

// Whether a host device can keep the memory of `value` as that of `shape`, which nothing else can
// then change.
bool CanBeKept(const Literal& value, const Shape& shape) {
  if (shape.is_tuple()) return std::ranges::equal(value.elements(), shape.elements(), CanBeKept);
  return detail::IsExclusive(value.buffer()) && value.shape().is_row_major() && IsPlain(shape) &&
         Aligned(value.buffer());
}

bool SameMemory(const Literal& a, const Literal& b) {
  return a.buffer().data() == b.buffer().data() && a.shape() == b.shape() &&
         std::ranges::equal(a.elements(), b.elements(), SameMemory);
}

// Null if each replica is to make a copy of its own.
std::shared_ptr<SharedUpload> ShareUpload(const Account& account,
                                          const std::vector<Literal>& values, const Shape& shape,
                                          bool several) {
  if (shape.device_bytes() < kSmallestSharedBytes || !account.on_host() || account.worker ||
      !std::ranges::all_of(values,
                           [&](const Literal& value) { return SameMemory(value, values[0]); })) {
    return nullptr;
  }
  const bool kept = CanBeKept(values[0], shape);
  if (!kept && !several) return nullptr;
  auto shared = std::make_shared<SharedUpload>();
  shared->several = several;
  if (!kept) return shared;
  shared->claimed = shared->settled = true;
  for (const Literal& leaf : values[0].Leaves())
    shared->blocks.emplace_back(std::make_shared<HostBuffer>(leaf.buffer()), leaf.buffer().data());
  return shared;
}

void NoteShared(std::span<const AllocationRef> buffers) {
  for (const AllocationRef& buffer : buffers) buffer->may_move = true;
}

Part& AddReader(Admission& admission, ReplicatedValue& value, int replica,
                command::Operation operation) {
  Part& part = admission.AddPart(replica, std::move(operation));
  for (const AllocationRef& leaf : value.On(replica)) part.Reads(leaf);
  return part;
}

absl::Status AdmitDownload(Admission& admission, Handle handle, int replica,
                           const std::optional<Shape>& layout, std::optional<Literal> destination) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.Find(handle, replica));
  if (destination) CHORUS_RETURN_IF_ERROR(destination->Validate());
  if (const std::optional<Shape> room = destination ? destination->shape() : layout) {
    CHORUS_RETURN_IF_ERROR(room->Validate());
    if (!value->shape.AtBounds().Compatible(room->AtBounds())) {
      return InvalidArgument("the value is ", value->shape.ToString(), ", but the destination is ",
                             room->ToString());
    }
  }
  AddReader(admission, *value, replica,
            command::Download{value->shape, layout, {std::move(destination)}});
  admission.request().value = Literal();
  return admission.Commit();
}

}  // namespace

absl::Status Admit(Admission& admission, Upload& upload) {
  CHORUS_ASSIGN_OR_RETURN(const ReplicaList replicas,
                          admission.Choose(upload.replica, upload.replicas));
  if (upload.values.size() != 1 && upload.values.size() != replicas.size()) {
    return InvalidArgument("an upload takes one value, or one for each of its ", replicas.size(),
                           " replicas, but got ", upload.values.size());
  }
  CHORUS_ASSIGN_OR_RETURN(const Shape shape, DeviceShapeFor(upload.values[0], upload.shape));
  for (size_t i = 1; i < upload.values.size(); ++i) {
    CHORUS_RETURN_IF_ERROR(WithContext(DeviceShapeFor(upload.values[i], shape).status(),
                                       "the value for replica ", replicas[i]));
  }
  ReplicatedValue value = ReplicatedValue::Blank(shape, replicas);
  const std::vector<Shape> leaves = shape.Leaves();
  const std::shared_ptr<SharedUpload> shared =
      ShareUpload(admission.account(replicas[0]), upload.values, shape, replicas.size() > 1);
  for (size_t i = 0; i < replicas.size(); ++i) {
    Part& part = admission.AddPart(replicas[i], command::Upload{shape, {shared}});
    part.command->payload = std::make_shared<command::Payload>(
        command::Payload{.value = upload.values[upload.values.size() == 1 ? 0 : i]});
    CHORUS_RETURN_IF_ERROR(admission.ReserveOutputs(part, value, leaves, upload.memory));
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  if (shared != nullptr && shared->several) NoteShared(value.buffers);
  const bool borrows = std::ranges::any_of(std::exchange(upload.values, {}), Borrows);
  admission.Answer(admission.Add(std::move(value), upload.tag),
                   borrows ? ReplyWhen::kDone : upload.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Allocate& allocate) {
  CHORUS_RETURN_IF_ERROR(allocate.shape.Validate());
  CHORUS_ASSIGN_OR_RETURN(const ReplicaList replicas,
                          admission.Choose(allocate.replica, allocate.replicas));
  ReplicatedValue value = ReplicatedValue::Blank(allocate.shape.WithoutLayout(), replicas);
  const std::vector<Shape> leaves = value.shape.Leaves();
  for (const int replica : replicas) {
    CHORUS_RETURN_IF_ERROR(admission.ReserveOutputs(
        admission.AddPart(replica, command::Zero{value.shape}), value, leaves, allocate.memory));
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  admission.Answer(admission.Add(std::move(value), allocate.tag), allocate.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Download& download) {
  return AdmitDownload(admission, download.handle, download.replica, download.layout, std::nullopt);
}

absl::Status Admit(Admission& admission, DownloadInto& download) {
  return AdmitDownload(admission, download.handle, download.replica, std::nullopt,
                       download.destination);
}

absl::Status Admit(Admission& admission, ReadShape& read) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.Find(read.handle, read.replica));
  if (value->shape.is_dynamic())
    AddReader(admission, *value, read.replica, command::ReadShape{value->shape});
  admission.request().value = value->shape;
  return admission.Commit();
}

absl::Status Admit(Admission& admission, CopyValue& copy) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * source, admission.handles().Find(copy.source));
  const int from = copy.from.value_or(source->replicas[0]);
  CHORUS_RETURN_IF_ERROR(admission.CheckIntact(copy.source, *source, from));
  CHORUS_ASSIGN_OR_RETURN(const ReplicaList replicas,
                          admission.Choose(std::nullopt, copy.replicas));
  const std::span<AllocationRef> leaves = source->On(from);
  ReplicatedValue value = ReplicatedValue::Blank(source->shape, replicas);
  Request& request = admission.request();

  bool one_process = true;
  for (const int replica : replicas) {
    if (replica == from) continue;
    one_process &= admission.account(replica).worker == admission.account(from).worker;
    request.receivers.push_back(replica);
    Part& part = admission.AddPart(replica, command::Write());
    for (size_t i = 0; i < leaves.size(); ++i) {
      AllocationRef& buffer = value.On(replica)[i];
      CHORUS_ASSIGN_OR_RETURN(buffer, admission.Reserve(part, leaves[i]->kind, leaves[i]->size));
      part.Writes(buffer);
    }
  }
  Part& reader = AddReader(admission, *source, from, command::Wait());
  // Memory whose address the application knows must stay where it is.
  const bool share =
      !request.receivers.empty() && one_process && admission.account(from).on_host() &&
      source->shape.device_bytes() >= kSmallestSharedBytes &&
      std::ranges::none_of(leaves,
                           [](auto& leaf) { return leaf->address != nullptr || leaf->leased(); });
  if (!request.receivers.empty())
    reader.command->operation = command::Read{.lend = one_process, .share = share};
  request.lent = reader.kept;
  for (size_t i = 0; value.IsOn(from) && i < leaves.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(value.On(from)[i], admission.Share(reader, leaves[i]));
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  if (share) {
    NoteShared(leaves);
    NoteShared(value.buffers);
  }
  admission.Answer(admission.Add(std::move(value), copy.tag), copy.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Advise& advise) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.Find(advise.handle, std::nullopt));
  if (advise.advice > MemoryAdvice::kPreferHost)
    return InvalidArgument("there is no advice numbered ", static_cast<int>(advise.advice));
  for (const AllocationRef& buffer : value->buffers) {
    if (buffer->kind != MemoryKind::kUnified) {
      return FailedPrecondition("advice is for unified memory, but handle ", advise.handle.id,
                                " is in ", Name(buffer->kind), " memory");
    }
  }
  for (const int replica : value->replicas)
    AddReader(admission, *value, replica, command::Advise{advise.advice});
  return admission.Commit();
}

}  // namespace chorus
