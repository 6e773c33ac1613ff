// Memory whose addresses the application knows: registrations, leases and pinned allocations.

#include <algorithm>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::Status CheckLocal(const Admission& admission, const char* request) {
  if (!admission.account(0).worker) return absl::OkStatus();
  return Unimplemented(request,
                       " refers to this process's memory, and so cannot be used on workers");
}

absl::Status CheckRegistration(const ShapedBuffer& buffer, const Shape& shape,
                               const std::vector<Shape>& leaves, const DeviceFacts& device) {
  const int replica = buffer.replica;
  if (buffer.shape != shape) {
    return InvalidArgument("every replica needs a row-major ", shape.ToString(), ", but replica ",
                           replica, " has ", buffer.shape.ToString());
  }
  CHORUS_RETURN_IF_ERROR(CheckMemoryKind(buffer.memory));
  if (buffer.leaves.size() != leaves.size()) {
    return InvalidArgument(shape.ToString(), " has ", leaves.size(), " leaves, but replica ",
                           replica, " has ", buffer.leaves.size());
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    const int64_t size = buffer.leaves[i].address != nullptr ? buffer.leaves[i].size : 0;
    if (size < leaves[i].device_bytes()) {
      return InvalidArgument(leaves[i].ToString(), " needs ", leaves[i].device_bytes(),
                             " bytes, but leaf ", i, " of replica ", replica, " has ", size);
    }
  }
  if (!buffer.device.empty() && buffer.device != device.name) {
    return InvalidArgument("the buffer is on ", buffer.device, ", but replica ", replica, " is on ",
                           device.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplicaList> ReplicasOf(const Admission& admission,
                                       const std::vector<ShapedBuffer>& sources) {
  if (sources.empty())
    return InvalidArgument("a registration takes a buffer for each of its replicas, but got 0");
  const bool everywhere =
      sources.size() > 1 && sources.size() == admission.ledger().accounts.size();
  ReplicaList replicas;
  for (const ShapedBuffer& source : sources) {
    if (everywhere && source.replica != std::ssize(replicas)) {
      return InvalidArgument("the buffer for replica ", replicas.size(), " is on replica ",
                             source.replica);
    }
    if (!replicas.empty() && source.replica <= replicas.back())
      return InvalidArgument("the buffer on replica ", source.replica, " is out of order");
    CHORUS_RETURN_IF_ERROR(admission.CheckUsable(replicas.emplace_back(source.replica)));
  }
  return replicas;
}

// The buffer at `memory`: one that is already there, also among `earlier` leaves, or a new one.
absl::StatusOr<AllocationRef> BufferAt(Account& account, DeviceMemory memory, MemoryKind kind,
                                       std::span<const AllocationRef> earlier) {
  AllocationRef known = account.FindByAddress(memory.address);
  for (const AllocationRef& leaf : earlier) {
    if (leaf->address == memory.address && leaf->size > 0) known = leaf;
  }
  if (known == nullptr || memory.size == 0) {
    known = std::make_shared<Allocation>(account, kind, memory.size, /*registered=*/true);
    known->address = memory.address;
  } else if (known->size != memory.size) {
    return InvalidArgument("an address of ", memory.size, " bytes on replica ", account.replica,
                           " is already registered with ", known->size);
  }
  return known;
}

// A lease on a buffer must not become its owner, or neither would ever go. A lease may also be
// hidden in a foreign owner, so a leased buffer that has an owner takes no other.
bool TakesOwner(const Allocation& buffer, const std::shared_ptr<void>& owner) {
  return buffer.registered && owner != nullptr &&
         !(buffer.leased() && (buffer.has_owner || LeaseTable::IsLease(owner)));
}

void Adopt(Part& part, ShapedBuffer& source, std::span<const AllocationRef> leaves) {
  auto& adopt = std::get<command::Adopt>(part.command->operation);
  for (size_t i = 0; i < leaves.size(); ++i) {
    Allocation& leaf = *leaves[i];
    const bool owned = TakesOwner(leaf, source.owner);
    leaf.has_owner |= owned;
    // A lease from another runtime, or from before a reset, is not counted on this buffer.
    const bool leased_elsewhere = !leaf.leased() && LeaseTable::IsReadLease(source.owner);
    leaf.read_only |= leaf.registered && (source.read_only || leased_elsewhere);
    leaf.account.Index(leaves[i], source.leaves[i].address);
    adopt.buffers.value.push_back({part.Keep(leaves[i]), source.leaves[i].Slice(0, leaf.size),
                                   owned ? source.owner : nullptr});
    if (source.await_ready) part.Writes(leaves[i]);
  }
  adopt.await_ready.value = std::move(source.await_ready);
}

}  // namespace

absl::Status Admit(Admission& admission, Register& registration) {
  CHORUS_RETURN_IF_ERROR(CheckLocal(admission, "Register"));
  std::vector<ShapedBuffer>& sources = registration.buffers;
  CHORUS_ASSIGN_OR_RETURN(const ReplicaList replicas, ReplicasOf(admission, sources));
  CHORUS_RETURN_IF_ERROR(sources[0].shape.Validate());
  ReplicatedValue value = ReplicatedValue::Blank(sources[0].shape.WithoutLayout(), replicas);
  const std::vector<Shape> leaves = value.shape.Leaves();
  for (const ShapedBuffer& source : sources) {
    Account& account = admission.account(source.replica);
    CHORUS_RETURN_IF_ERROR(CheckRegistration(source, value.shape, leaves, account.facts));
    const std::span<AllocationRef> buffers = value.On(source.replica);
    for (size_t i = 0; i < leaves.size(); ++i) {
      CHORUS_ASSIGN_OR_RETURN(buffers[i],
                              BufferAt(account, source.leaves[i].Slice(0, leaves[i].device_bytes()),
                                       source.memory, buffers.first(i)));
    }
    admission.AddPart(source.replica, command::Adopt());
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  admission.Answer(admission.Add(ReplicatedValue(value), registration.tag), ReplyWhen::kAccepted);
  for (size_t i = 0; i < sources.size(); ++i)
    Adopt(admission.parts()[i], sources[i], value.On(replicas[i]));
  sources.clear();
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Resolve& resolve) {
  CHORUS_ASSIGN_OR_RETURN(ReplicatedValue * value, admission.Find(resolve.handle, resolve.replica));
  CHORUS_RETURN_IF_ERROR(CheckLocal(admission, "Resolve"));
  ReplicatedValue lent = ReplicatedValue::Blank(
      value->shape, resolve.replica ? ReplicaList{*resolve.replica} : value->replicas);
  for (const int replica : lent.replicas) {
    Part& part = admission.AddPart(replica, command::Lend{.after_readers = resolve.for_writing});
    auto buffer = lent.On(replica).begin();
    for (AllocationRef& leaf : value->On(replica)) {
      if (!resolve.for_writing) {
        CHORUS_ASSIGN_OR_RETURN(*buffer, admission.Share(part, leaf));
      } else if ((leaf->copy_on_write() || leaf->may_move) &&
                 leaf->count(Allocation::kWriteLease) == 0) {
        CHORUS_ASSIGN_OR_RETURN(*buffer, admission.Duplicate(part, leaf));
        admission.ReplaceOnCommit(leaf, *buffer);
      } else {
        *buffer = leaf;
      }
      part.Reads(*buffer++);
    }
  }
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  Lease& lease = admission.request().value.emplace<Lease>();
  for (const int replica : lent.replicas) {
    const std::span<AllocationRef> leaves = lent.On(replica);
    lease.buffers.push_back(
        {.shape = lent.shape,
         .replica = replica,
         .owner = admission.ledger().leases.Open(
             {leaves.begin(), leaves.end()},
             resolve.for_writing ? Allocation::kWriteLease : Allocation::kReadLease),
         .device = admission.account(replica).facts.name});
  }
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, AllocatePinned& allocate) {
  CHORUS_RETURN_IF_ERROR(CheckLocal(admission, "AllocatePinned"));
  if (allocate.size < 0) return InvalidArgument("cannot allocate ", allocate.size, " bytes");
  CHORUS_RETURN_IF_ERROR(admission.CheckUsable(allocate.replica));
  Part& part = admission.AddPart(allocate.replica, command::Lend());
  CHORUS_ASSIGN_OR_RETURN(const AllocationRef buffer,
                          admission.Reserve(part, MemoryKind::kPinnedHost, allocate.size));
  part.Reads(buffer);
  CHORUS_RETURN_IF_ERROR(admission.Commit());
  admission.request().answer_with_memory = true;
  admission.request().value.emplace<Lease>().buffers.push_back(
      {.replica = allocate.replica,
       .owner = admission.ledger().leases.Open({buffer}, Allocation::kWriteLease)});
  return absl::OkStatus();
}

}  // namespace chorus
