// Registering, resolving, deconstructing and releasing handles.

#include <algorithm>

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

// Keeps one replica's buffers allocated, and unwritten by the runtime.
class Leasehold {
 public:
  explicit Leasehold(std::span<const BufferRef> leaves) : leaves_(leaves.begin(), leaves.end()) {
    for (const BufferRef& leaf : leaves_) ++leaf->uses.leases;
  }
  Leasehold(const Leasehold&) = delete;
  Leasehold& operator=(const Leasehold&) = delete;
  ~Leasehold() {
    for (const BufferRef& leaf : leaves_) --leaf->uses.leases;
  }

  const BufferList& leaves() const { return leaves_; }

 private:
  const BufferList leaves_;
};

// By which a lease is known when it comes back as the owner in a registration.
struct LeaseDeleter : std::default_delete<Leasehold> {};

absl::Status CheckRegistration(const ShapedBuffer& buffer, const Shape& shape,
                               const std::vector<Shape>& leaves, int replica) {
  if (buffer.replica != replica)
    return InvalidArgument("the buffer for replica ", replica, " is on replica ", buffer.replica);
  if (buffer.shape != shape) {
    return InvalidArgument("every replica needs a row-major ", shape.ToString(), ", but replica ",
                           replica, " has ", buffer.shape.ToString());
  }
  if (static_cast<int>(buffer.memory) >= kMemoryKinds)
    return InvalidArgument("there is no memory of kind ", static_cast<int>(buffer.memory));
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
  return absl::OkStatus();
}

std::string DeviceName(const ExecutorInfo& device) {
  return Cat(device.platform, ":", device.ordinal);
}

absl::Status CheckDevice(const ShapedBuffer& buffer, const ExecutorInfo& device) {
  if (buffer.device.empty() || buffer.device == DeviceName(device)) return absl::OkStatus();
  return InvalidArgument("the buffer is on ", buffer.device, ", but replica ", buffer.replica,
                         " is on ", DeviceName(device));
}

// Adds the buffer at `memory` to `value`: the one that is already there, if any.
absl::Status AddRegisteredLeaf(const Admission& admission, const ShapedBuffer& source,
                               DeviceMemory memory, Value& value) {
  BufferRef known = admission.handles().FindByAddress(source.replica, memory.address);
  const size_t first = (source.replica - value.first_replica) * source.leaves.size();
  for (size_t i = first; i < value.buffers.size(); ++i) {
    if (value.buffers[i]->memory().address == memory.address && value.buffers[i]->size() > 0)
      known = value.buffers[i];
  }
  if (known == nullptr || memory.size == 0) {
    known = Buffer::Adopt(admission.replica(source.replica).allocator(source.memory), memory);
  } else if (known->size() != memory.size) {
    return InvalidArgument("an address of ", memory.size, " bytes on replica ", source.replica,
                           " is already registered with ", known->size());
  }
  value.buffers.push_back(std::move(known));
  return absl::OkStatus();
}

// Fills in a lease's addresses, which exist only once its buffers are defined, and has the tracker
// remember them before the client can register them again.
void CompleteLease(Lease& lease, const std::function<void(Submission)>& submit) {
  IndexAddresses index;
  for (ShapedBuffer& buffer : lease.buffers) {
    for (const BufferRef& leaf : static_cast<const Leasehold*>(buffer.owner.get())->leaves()) {
      buffer.leaves.push_back(leaf->memory());
      buffer.memory = leaf->allocator().kind();
      if (!leaf->adopted()) index.buffers.emplace_back(buffer.replica, leaf);
    }
  }
  if (!index.buffers.empty())
    submit({.request = std::make_shared<Request>(nullptr, nullptr), .content = std::move(index)});
}

}  // namespace

absl::Status Admit(Admission& admission, Register& registration) {
  const std::vector<ShapedBuffer>& sources = registration.buffers;
  if (sources.size() != 1 && std::ssize(sources) != admission.fleet().size()) {
    return InvalidArgument("a registration takes one buffer, or one for each of the ",
                           admission.fleet().size(), " replicas, but got ", sources.size());
  }
  CHORUS_RETURN_IF_ERROR(sources[0].shape.Validate());
  CHORUS_ASSIGN_OR_RETURN(
      Value value,
      admission.NewValue(sources[0].shape.WithoutLayout(),
                         sources.size() == 1 ? std::optional(sources[0].replica) : std::nullopt));
  const std::vector<Shape> leaves = value.shape.Leaves();
  for (int replica = value.first_replica; replica < value.end_replica; ++replica) {
    const ShapedBuffer& source = sources[replica - value.first_replica];
    CHORUS_RETURN_IF_ERROR(CheckRegistration(source, value.shape, leaves, replica));
    CHORUS_RETURN_IF_ERROR(CheckDevice(source, admission.replica(replica).executor()->info()));
    for (size_t i = 0; i < leaves.size(); ++i) {
      CHORUS_RETURN_IF_ERROR(AddRegisteredLeaf(
          admission, source, source.leaves[i].Slice(0, leaves[i].device_bytes()), value));
    }
  }
  if (!admission.Commit()) return absl::OkStatus();

  const Handle handle = admission.Add(value, registration.tag);
  for (const ShapedBuffer& source : sources) {
    if (source.await_ready) {
      const std::span<BufferRef> buffers = value.On(source.replica);
      Job& job = admission.AddJob(source.replica, Lane::kUpload, "import");
      for (const BufferRef& leaf : buffers) Admission::Writes(job, *leaf);
      job.work = [await = source.await_ready, held = BufferList(buffers.begin(), buffers.end())](
                     CommandQueue& queue) { return await(queue.native_handle()); };
    }
    for (const BufferRef& leaf : value.On(source.replica)) {
      admission.handles().Index(source.replica, leaf);
      // A lease on this very buffer must not become its owner, or neither would ever go.
      std::vector<std::shared_ptr<void>>& owners = leaf->uses.owners;
      const bool own_lease =
          leaf->uses.leases > 0 && std::get_deleter<LeaseDeleter>(source.owner) != nullptr;
      if (leaf->adopted() && source.owner != nullptr && !own_lease &&
          std::ranges::count(owners, source.owner) == 0)
        owners.push_back(source.owner);
    }
  }
  registration.buffers.clear();
  admission.request().AnswerNow(handle);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Resolve& resolve) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(resolve.handle, resolve.replica));
  const int first = resolve.replica.value_or(value->first_replica);
  const int end = resolve.replica ? first + 1 : value->end_replica;
  // For each leaf that another handle shares, the copy that a writer gets.
  BufferList unshared;
  for (int replica = first; replica < end; ++replica) {
    for (const BufferRef& leaf : value->On(replica)) {
      BufferRef& copy = unshared.emplace_back();
      if (!resolve.for_writing || leaf->uses.handles == 1) continue;
      CHORUS_ASSIGN_OR_RETURN(copy,
                              admission.Reserve(replica, leaf->allocator().kind(), leaf->size()));
    }
  }
  if (!admission.Commit()) return absl::OkStatus();

  Lease lease;
  auto copy = unshared.begin();
  for (int replica = first; replica < end; ++replica) {
    Job& wait = admission.AddJob(replica, Lane::kNone, "resolution");
    for (BufferRef& leaf : value->On(replica)) {
      if (const BufferRef& fresh = *copy++) {
        Job& job = admission.AddJob(replica, Lane::kUpload, "copy", leaf->size());
        Admission::Reads(job, *leaf);
        Admission::Writes(job, *fresh);
        job.work = [from = leaf, to = fresh](CommandQueue& queue) {
          CHORUS_RETURN_IF_ERROR(to->Materialize());
          return queue.Copy(from->memory(), to->memory());
        };
        admission.handles().Replace(leaf, fresh);
      }
      Admission::Awaits(wait, *leaf);
      if (resolve.for_writing)
        wait.follows.insert(wait.follows.end(), leaf->uses.readers.begin(),
                            leaf->uses.readers.end());
    }
    lease.buffers.push_back(
        {.shape = value->shape,
         .replica = replica,
         .owner = std::shared_ptr<Leasehold>(new Leasehold(value->On(replica)), LeaseDeleter()),
         .device = DeviceName(admission.replica(replica).executor()->info())});
  }
  admission.request().value = std::move(lease);
  admission.request().finish = [submit = admission.ledger().submit_later](ReplyValue& answer) {
    CompleteLease(std::get<Lease>(answer), submit);
  };
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, IndexAddresses& index) {
  for (const auto& [replica, weak] : index.buffers) {
    if (const BufferRef buffer = weak.lock()) admission.handles().Index(replica, buffer);
  }
  admission.Commit();
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Await& await) {
  absl::InlinedVector<Value*, 8> values;
  for (const Handle handle : await.handles) {
    CHORUS_ASSIGN_OR_RETURN(values.emplace_back(), admission.Find(handle, std::nullopt));
  }
  if (!admission.Commit()) return absl::OkStatus();
  for (int replica = 0; replica < admission.fleet().size(); ++replica) {
    Job* wait = nullptr;
    for (Value* value : values) {
      if (!value->Covers(replica)) continue;
      for (const BufferRef& leaf : value->On(replica)) {
        if (leaf->uses.definition == nullptr || leaf->uses.definition->succeeded()) continue;
        if (wait == nullptr) wait = &admission.AddJob(replica, Lane::kNone, "wait");
        Admission::Awaits(*wait, *leaf);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Deconstruct& deconstruct) {
  CHORUS_ASSIGN_OR_RETURN(Value * tuple, admission.handles().Find(deconstruct.tuple));
  if (!tuple->shape.is_tuple()) {
    return InvalidArgument("handle ", deconstruct.tuple.id, " is not a tuple, but ",
                           tuple->shape.ToString());
  }
  if (!admission.Commit()) return absl::OkStatus();
  Handles parts;
  int64_t first_leaf = 0;
  for (const Shape& shape : tuple->shape.elements()) {
    Value part = {.shape = shape,
                  .first_replica = tuple->first_replica,
                  .end_replica = tuple->end_replica,
                  .epoch = tuple->epoch};
    for (int replica = part.first_replica; replica < part.end_replica; ++replica) {
      const std::span<BufferRef> leaves =
          tuple->On(replica).subspan(first_leaf, shape.leaf_count());
      part.buffers.insert(part.buffers.end(), leaves.begin(), leaves.end());
    }
    first_leaf += shape.leaf_count();
    parts.handles.push_back(
        admission.Add(std::move(part), admission.handles().TagOf(deconstruct.tuple)));
  }
  admission.request().value = std::move(parts);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Release& release) {
  absl::Status status;
  for (const Handle handle : release.handles) {
    if (!admission.handles().Remove(handle, HandleTable::Fate::kReleased) && status.ok())
      status = admission.handles().Find(handle).status();
  }
  if (status.ok()) admission.Commit();
  return status;
}

absl::Status Admit(Admission& admission, Reassign& reassign) {
  for (const Handle handle : reassign.handles)
    CHORUS_RETURN_IF_ERROR(admission.handles().Find(handle).status());
  if (!admission.Commit()) return absl::OkStatus();
  for (const Handle handle : reassign.handles)
    admission.handles().SetOwner(handle, admission.owner());
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, ReleaseOwned& /*release*/) {
  if (admission.Commit()) admission.handles().RemoveOwnedBy(admission.owner());
  return absl::OkStatus();
}

}  // namespace chorus
