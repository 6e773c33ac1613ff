#include "chorus/actors/tracker/admission.h"

#include "chorus/actors/support/replicas.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/memory_space.h"

namespace chorus {

absl::Status CheckMemoryKind(MemoryKind kind) {
  if (static_cast<int>(kind) < kMemoryKinds) return absl::OkStatus();
  return InvalidArgument("there is no memory of kind ", static_cast<int>(kind));
}

absl::Status Admission::CheckExists(int replica) const {
  return CheckReplicas({&replica, 1}, std::ssize(ledger_.all_replicas));
}

absl::Status Admission::CheckUsable(int replica) const {
  CHORUS_RETURN_IF_ERROR(CheckExists(replica));
  const absl::Status& health = account(replica).health;
  return health.ok() ? health : DeviceUnavailable(replica, health);
}

absl::StatusOr<ReplicaList> Admission::Choose(std::optional<int> one,
                                              const std::vector<int>& several) const {
  if (one && !several.empty()) return InvalidArgument("set either replica or replicas, not both");
  CHORUS_RETURN_IF_ERROR(CheckReplicas(several, std::ssize(ledger_.all_replicas)));
  ReplicaList chosen = one               ? ReplicaList{*one}
                       : several.empty() ? ledger_.all_replicas
                                         : ReplicaList(several.begin(), several.end());
  for (const int replica : chosen) CHORUS_RETURN_IF_ERROR(CheckUsable(replica));
  return chosen;
}

absl::Status Admission::CheckIntact(Handle handle, ReplicatedValue& value, int replica) const {
  if (!value.IsOn(replica)) {
    CHORUS_RETURN_IF_ERROR(CheckExists(replica));
    return InvalidArgument("handle ", handle.id, " has no buffer on replica ", replica);
  }
  if (!account(replica).health.ok()) return CheckUsable(replica);
  const std::span<AllocationRef> leaves = value.On(replica);
  if (!leaves.empty() && leaves[0] == nullptr)
    return Unavailable("handle ", handle.id, " was lost: ", account(replica).last_loss.message());
  return absl::OkStatus();
}

absl::StatusOr<ReplicatedValue*> Admission::Find(Handle handle, std::optional<int> only) const {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, handles().Find(handle));
  for (const int replica : only ? std::span<const int>(&*only, 1) : value->replicas)
    CHORUS_RETURN_IF_ERROR(CheckIntact(handle, *value, replica));
  return value;
}

Part& Admission::AddTransfer(int replica, command::Operation operation) {
  Part& part = request_->transfers.emplace_back(replica);
  part.command->operation = std::move(operation);
  return part;
}

absl::StatusOr<AllocationRef> Admission::Reserve(Part& part, MemoryKind kind, int64_t size) {
  CHORUS_RETURN_IF_ERROR(CheckMemoryKind(kind));
  if (kind == MemoryKind::kUnified && !account(part.replica).facts.unified_memory)
    return Unimplemented("the device of replica ", part.replica, " has no unified memory");
  if (AllocationRef buffer = account(part.replica).Reserve(kind, size)) {
    part.command->creates.push_back({part.Keep(buffer), kind, size});
    return buffer;
  }
  shortage_ = {part.replica, kind, size};
  for (const command::NewBuffer& reserved : part.command->creates)
    shortage_->bytes += reserved.kind == kind ? reserved.size : 0;
  return absl::ResourceExhaustedError("out of memory");
}

absl::Status Admission::ReserveOutputs(Part& part, ReplicatedValue& value,
                                       const std::vector<Shape>& leaves,
                                       std::optional<MemoryKind> memory) {
  const std::span<AllocationRef> buffers = value.On(part.replica);
  for (size_t i = 0; i < leaves.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(
        buffers[i], Reserve(part, memory.value_or(KindFor(leaves[i])), leaves[i].device_bytes()));
    part.Writes(buffers[i]);
  }
  return absl::OkStatus();
}

absl::StatusOr<AllocationRef> Admission::Duplicate(Part& part, const AllocationRef& original) {
  CHORUS_ASSIGN_OR_RETURN(AllocationRef copy, Reserve(part, original->kind, original->size));
  part.Copies(original, copy);
  return copy;
}

absl::StatusOr<AllocationRef> Admission::Share(Part& part, const AllocationRef& leaf) {
  if (leaf == nullptr || leaf->count(Allocation::kWriteLease) == 0) return leaf;
  return Duplicate(part, leaf);
}

absl::Status Admission::ShareAll(Part& part, std::span<const AllocationRef> leaves,
                                 std::span<AllocationRef> to) {
  for (size_t i = 0; i < leaves.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(to[i], Share(part, leaves[i]));
  }
  return absl::OkStatus();
}

MemoryKind Admission::KindFor(const Shape& leaf) const {
  const MemoryKind kind = KindOfMemorySpace(leaf.memory_space()).value_or(MemoryKind::kDevice);
  return kind == MemoryKind::kDevice ? ledger_.default_memory : kind;
}

void Admission::ReplaceOnCommit(AllocationRef& leaf, AllocationRef fresh) {
  replacements_.emplace_back(&leaf, std::move(fresh));
}

absl::Status Admission::Commit() {
  for (const Part& part : parts()) {
    if (!request_->caller.controlled || !requests_.AtLimit(request_->caller.client, part.replica))
      continue;
    replica_at_limit_ = part.replica;
    return ResourceExhausted("this client has as many unfinished requests on replica ",
                             part.replica,
                             " as it may; wait for some, or raise max_unfinished_requests");
  }
  for (auto& [leaf, fresh] : replacements_) HandleTable::Replace(*leaf, std::move(fresh));
  return absl::OkStatus();
}

Handle Admission::Add(ReplicatedValue&& value, const std::string& tag) {
  return request_->new_handles.emplace_back(
      handles().Add(std::move(value), request_->caller.client, tag));
}

void Admission::Start(ReplyPtr reply) {
  request_->reply = std::move(reply);
  // A part that was only there for copies that proved needless has nothing to do.
  const auto idle = std::ranges::remove_if(request_->parts, [&](const Part& part) {
    return when_ == ReplyWhen::kAccepted && part.kept.empty() &&
           std::holds_alternative<command::Wait>(part.command->operation);
  });
  if (!idle.empty()) request_->parts.erase(idle.begin(), idle.end());
  requests_.Start(std::move(request_), when_);
}

}  // namespace chorus
