// Ranges of bytes within values.

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

struct Range {
  DeviceMemory memory() const { return buffer->memory().Slice(offset, size); }

  BufferRef buffer;
  int64_t offset = 0;
  int64_t size = 0;
};

// A range, and the place in its value that refers to its buffer.
struct Located {
  BufferRef* leaf = nullptr;
  Range range;
};

absl::StatusOr<Located> Locate(const Admission& admission, const Location& location,
                               std::optional<int64_t> size) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(location.handle, location.replica));
  if (location.leaf < 0 || location.leaf >= value->shape.leaf_count()) {
    return OutOfRange("a value of shape ", value->shape.ToString(), " has no leaf ", location.leaf);
  }
  BufferRef& leaf = value->On(location.replica)[location.leaf];
  const int64_t rest = location.offset >= 0 ? leaf->size() - location.offset : -1;
  if (rest < 0 || size.value_or(0) < 0 || size.value_or(0) > rest) {
    return OutOfRange(size.value_or(0), " bytes at offset ", location.offset,
                      " do not lie within the ", leaf->size(), " bytes of leaf ", location.leaf,
                      " of handle ", location.handle.id);
  }
  return Located{&leaf, {leaf, location.offset, size.value_or(rest)}};
}

// Commits to a job that has `write` change a range. A buffer that something else can see is
// replaced with a copy first. Gives null if the request has been cancelled.
absl::StatusOr<Job*> CommitWrite(Admission& admission, int replica, const char* name,
                                 Located target,
                                 std::function<absl::Status(CommandQueue&, DeviceMemory)> write) {
  BufferRef original;
  if (const Buffer& buffer = *target.range.buffer;
      buffer.uses.handles > 1 || buffer.uses.leases > 0) {
    original = target.range.buffer;
    CHORUS_ASSIGN_OR_RETURN(target.range.buffer,
                            admission.Reserve(replica, buffer.allocator().kind(), buffer.size()));
  }
  if (!admission.Commit()) return nullptr;
  Job& job = admission.AddJob(replica, Lane::kUpload, name,
                              original ? original->size() : target.range.size);
  if (original != nullptr) {
    Admission::Reads(job, *original);
    admission.handles().Replace(*target.leaf, target.range.buffer);
  }
  Admission::Writes(job, *target.range.buffer);
  job.work = [original, range = target.range, write = std::move(write)](CommandQueue& queue) {
    if (original != nullptr) {
      CHORUS_RETURN_IF_ERROR(range.buffer->Materialize());
      CHORUS_RETURN_IF_ERROR(queue.Copy(original->memory(), range.buffer->memory()));
    }
    return write(queue, range.memory());
  };
  return &job;
}

absl::Status AdmitRead(Admission& admission, const Location& from, std::optional<int64_t> size,
                       std::optional<HostBuffer> destination) {
  CHORUS_ASSIGN_OR_RETURN(const Located source, Locate(admission, from, size));
  if (!admission.Commit()) return absl::OkStatus();
  Job& job = admission.AddJob(from.replica, Lane::kDownload, "read", source.range.size);
  Admission::Reads(job, *source.range.buffer);
  job.work = [&stager = admission.replica(from.replica).transferer(Lane::kDownload).stager(),
              &request = admission.request(), range = source.range,
              destination = std::move(destination)](CommandQueue& queue) {
    CHORUS_ASSIGN_OR_RETURN(request.value,
                            destination ? *destination : HostBuffer::Allocate(range.size));
    return stager.Read({queue, request.cancellation()}, range.memory(),
                       std::get<HostBuffer>(request.value));
  };
  return absl::OkStatus();
}

}  // namespace

absl::Status Admit(Admission& admission, WriteBytes& write) {
  CHORUS_ASSIGN_OR_RETURN(Located target, Locate(admission, write.to, write.bytes.size()));
  return CommitWrite(
             admission, write.to.replica, "write", std::move(target),
             [&stager = admission.replica(write.to.replica).transferer(Lane::kUpload).stager(),
              &request = admission.request(),
              bytes = write.bytes](CommandQueue& queue, DeviceMemory to) {
               return stager.Write({queue, request.cancellation()}, to, bytes);
             })
      .status();
}

absl::Status Admit(Admission& admission, ReadBytes& read) {
  return AdmitRead(admission, read.from, read.size, std::nullopt);
}

absl::Status Admit(Admission& admission, ReadBytesInto& read) {
  return AdmitRead(admission, read.from, read.destination.size(), read.destination);
}

absl::Status Admit(Admission& admission, CopyBytes& copy) {
  CHORUS_ASSIGN_OR_RETURN(const Located source, Locate(admission, copy.from, copy.size));
  const Range& from = source.range;
  CHORUS_ASSIGN_OR_RETURN(Located target, Locate(admission, copy.to, from.size));
  if (source.leaf == target.leaf && std::abs(from.offset - target.range.offset) < from.size) {
    return InvalidArgument("the source and the destination of the copy overlap");
  }
  const bool peer = copy.from.replica != copy.to.replica;
  CHORUS_ASSIGN_OR_RETURN(
      Job * job, CommitWrite(admission, copy.to.replica, "copy", std::move(target),
                             [from, peer](CommandQueue& queue, DeviceMemory to) {
                               return peer ? queue.CopyFromPeer(from.buffer->allocator().executor(),
                                                                from.memory(), to)
                                           : queue.Copy(from.memory(), to);
                             }));
  if (job == nullptr) return absl::OkStatus();
  Admission::Reads(*job, *from.buffer);
  admission.Answer(Done(), copy.reply);
  return absl::OkStatus();
}

}  // namespace chorus
