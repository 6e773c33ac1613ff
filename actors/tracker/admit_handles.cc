// Awaiting, regrouping and releasing handles.

#include <algorithm>
#include <map>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::Status ShareLeaves(Admission& admission, int replica, std::span<const AllocationRef> leaves,
                         std::span<AllocationRef> to) {
  return admission.ShareAll(admission.AddPart(replica, command::Wait()), leaves, to);
}

absl::StatusOr<ReplicatedValue> ShareValue(Admission& admission, ReplicatedValue& value) {
  ReplicatedValue shared = ReplicatedValue::Blank(value.shape, value.replicas);
  for (const int replica : value.replicas)
    CHORUS_RETURN_IF_ERROR(ShareLeaves(admission, replica, value.On(replica), shared.On(replica)));
  return shared;
}

}  // namespace

absl::Status Admit(Admission& admission, Await& await) {
  std::map<int, size_t> part_of;
  for (const Handle handle : await.handles) {
    CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.Find(handle, std::nullopt));
    for (const int replica : value->replicas) {
      const auto [entry, is_new] = part_of.emplace(replica, part_of.size());
      if (is_new) admission.AddPart(replica, command::Wait());
      for (const AllocationRef& leaf : value->On(replica))
        admission.parts()[entry->second].Reads(leaf);
    }
  }
  return admission.Commit();
}

absl::Status Admit(Admission& admission, Deconstruct& deconstruct) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * tuple, admission.handles().Find(deconstruct.tuple));
  if (!tuple->shape.is_tuple()) {
    return InvalidArgument("handle ", deconstruct.tuple.id, " is not a tuple, but ",
                           tuple->shape.ToString());
  }
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue whole, ShareValue(admission, *tuple));
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  Handles elements;
  int64_t first_leaf = 0;
  for (const Shape& shape : whole.shape.elements()) {
    elements.handles.push_back(admission.Add(whole.Slice(shape, first_leaf),
                                             admission.handles().TagOf(deconstruct.tuple)));
    first_leaf += shape.leaf_count();
  }
  admission.Answer(std::move(elements), ReplyWhen::kAccepted);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, SplitByReplica& split) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.handles().Find(split.handle));
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue whole, ShareValue(admission, *value));
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  Handles copies;
  for (const int replica : whole.replicas) {
    const std::span<AllocationRef> leaves = whole.On(replica);
    copies.replicas.push_back(replica);
    copies.handles.push_back(admission.Add({whole.shape, {replica}, {leaves.begin(), leaves.end()}},
                                           admission.handles().TagOf(split.handle)));
  }
  admission.Answer(std::move(copies), ReplyWhen::kAccepted);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, JoinByReplica& join) {
  if (join.handles.empty()) return InvalidArgument("there is no handle to join");
  std::map<int, ReplicatedValue*> source_of;
  ReplicaList replicas;
  const Shape* shape = nullptr;
  for (const Handle handle : join.handles) {
    CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.handles().Find(handle));
    if (shape == nullptr) shape = &value->shape;
    if (!value->shape.Compatible(*shape)) {
      return InvalidArgument("handle ", join.handles[0].id, " is ", shape->ToString(),
                             ", but handle ", handle.id, " is ", value->shape.ToString());
    }
    for (const int replica : value->replicas) {
      if (!source_of.emplace(replicas.emplace_back(replica), value).second)
        return InvalidArgument("two of the handles to join are on replica ", replica);
    }
  }
  ReplicatedValue joined = ReplicatedValue::Blank(*shape, std::move(replicas));
  for (const auto& [replica, source] : source_of)
    CHORUS_RETURN_IF_ERROR(
        ShareLeaves(admission, replica, source->On(replica), joined.On(replica)));
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  const std::string& tag = join.tag.empty() ? admission.handles().TagOf(join.handles[0]) : join.tag;
  admission.Answer(admission.Add(std::move(joined), tag), ReplyWhen::kAccepted);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Reassign& reassign) {
  if (const ClientId from = admission.request().caller.client; from != kNoClient)
    admission.requests().Reassign(from, reassign.to);
  for (const Handle handle : reassign.handles)
    CHORUS_RETURN_IF_ERROR(admission.handles().Find(handle).status());
  for (const Handle handle : reassign.handles) admission.handles().SetOwner(handle, reassign.to);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Release& release) {
  absl::Status status;
  for (const Handle handle : release.handles) {
    if (!admission.handles().Remove(handle, HandleTable::Fate::kReleased) && status.ok())
      status = admission.handles().Find(handle).status();
  }
  return status;
}

}  // namespace chorus
