// Whole values, to and from the devices.

#include "chorus/actors/tracker/admission.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

BufferList LeavesOn(Value& value, int replica) {
  const std::span<BufferRef> leaves = value.On(replica);
  return {leaves.begin(), leaves.end()};
}

absl::StatusOr<Value> ReserveValue(Admission& admission, const Shape& shape,
                                   std::optional<int> only, std::optional<MemoryKind> memory) {
  CHORUS_ASSIGN_OR_RETURN(Value value, admission.NewValue(shape, only));
  const std::vector<Shape> leaves = shape.Leaves();
  for (int index = value.first_replica; index < value.end_replica; ++index) {
    for (const Shape& leaf : leaves) {
      const MemoryKind kind =
          memory.value_or(Replica::KindOf(leaf, admission.replica(index).default_memory()));
      CHORUS_ASSIGN_OR_RETURN(value.buffers.emplace_back(),
                              admission.Reserve(index, kind, leaf.device_bytes()));
    }
  }
  return value;
}

Job& AddDefiningJob(Admission& admission, Value& value, int replica, const char* name) {
  Job& job = admission.AddJob(replica, Lane::kUpload, name, value.shape.host_bytes());
  for (const BufferRef& leaf : value.On(replica)) Admission::Writes(job, *leaf);
  return job;
}

// Gives the literal that a value of the given actual shape is downloaded into.
using DestinationFor = std::function<absl::StatusOr<Literal>(const Shape& actual)>;

// Without `destination_for`, the answer is the actual shape.
absl::Status AdmitDownload(Admission& admission, Value& value, int index,
                           DestinationFor destination_for) {
  if (!admission.Commit()) return absl::OkStatus();
  Job& job = destination_for
                 ? admission.AddJob(index, Lane::kDownload, "download", value.shape.host_bytes())
                 : admission.AddJob(index, Lane::kDownload, "shape read", 0);
  for (const BufferRef& leaf : value.On(index)) Admission::Reads(job, *leaf);
  job.work = [&transferer = admission.replica(index).transferer(Lane::kDownload),
              &request = admission.request(), shape = value.shape, leaves = LeavesOn(value, index),
              destination_for = std::move(destination_for)](CommandQueue& queue) {
    const TransferContext context = {queue, request.cancellation()};
    CHORUS_ASSIGN_OR_RETURN(const MemoryList memory, Materialize(leaves));
    CHORUS_ASSIGN_OR_RETURN(const Shape actual, transferer.shapes().Read(context, shape, memory));
    if (!destination_for) {
      request.value = actual;
      return absl::OkStatus();
    }
    CHORUS_ASSIGN_OR_RETURN(request.value, destination_for(actual));
    return transferer.Download(context, memory, std::get<Literal>(request.value));
  };
  return absl::OkStatus();
}

absl::Status CheckDestination(const Shape& value, const Shape& destination) {
  if (value.AtBounds().Compatible(destination.AtBounds())) return absl::OkStatus();
  return InvalidArgument("the value is ", value.ToString(), ", but the destination is ",
                         destination.ToString());
}

}  // namespace

absl::Status Admit(Admission& admission, Upload& upload) {
  const size_t replicas = upload.replica ? 1 : admission.fleet().size();
  if (upload.values.size() != 1 && upload.values.size() != replicas) {
    return InvalidArgument("an upload takes one value, or one for each of its ", replicas,
                           " replicas, but got ", upload.values.size());
  }
  CHORUS_ASSIGN_OR_RETURN(const Shape shape, DeviceShapeFor(upload.values[0], upload.shape));
  bool borrows = false;
  for (size_t i = 0; i < upload.values.size(); ++i) {
    if (i > 0)
      CHORUS_RETURN_IF_ERROR(WithContext(DeviceShapeFor(upload.values[i], shape).status(),
                                         "the value for replica ", i));
    borrows |= Borrows(upload.values[i]);
  }
  CHORUS_ASSIGN_OR_RETURN(Value value,
                          ReserveValue(admission, shape, upload.replica, upload.memory));
  if (!admission.Commit()) return absl::OkStatus();

  for (int index = value.first_replica; index < value.end_replica; ++index) {
    AddDefiningJob(admission, value, index, "upload").work =
        [&transferer = admission.replica(index).transferer(Lane::kUpload),
         &request = admission.request(), shape,
         literal = upload.values[upload.values.size() == 1 ? 0 : index],
         leaves = LeavesOn(value, index)](CommandQueue& queue) {
          CHORUS_ASSIGN_OR_RETURN(const MemoryList memory, Materialize(leaves));
          return transferer.Upload({queue, request.cancellation()}, literal, shape, memory);
        };
  }
  upload.values.clear();
  admission.Answer(admission.Add(std::move(value), upload.tag),
                   borrows ? ReplyWhen::kDone : upload.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Allocate& allocate) {
  CHORUS_RETURN_IF_ERROR(allocate.shape.Validate());
  CHORUS_ASSIGN_OR_RETURN(Value value, ReserveValue(admission, allocate.shape.WithoutLayout(),
                                                    allocate.replica, allocate.memory));
  if (!admission.Commit()) return absl::OkStatus();

  for (int index = value.first_replica; index < value.end_replica; ++index) {
    AddDefiningJob(admission, value, index, "allocation").work =
        [&stager = admission.replica(index).transferer(Lane::kUpload).stager(),
         &request = admission.request(), shapes = value.shape.Leaves(),
         leaves = LeavesOn(value, index)](CommandQueue& queue) {
          CHORUS_ASSIGN_OR_RETURN(const MemoryList memory, Materialize(leaves));
          for (size_t i = 0; i < shapes.size(); ++i) {
            CHORUS_RETURN_IF_ERROR(queue.Fill(memory[i], 0));
            if (!shapes[i].is_dynamic()) continue;
            std::vector<int32_t> sizes(shapes[i].rank());
            for (int d = 0; d < shapes[i].rank(); ++d)
              sizes[d] = shapes[i].is_dynamic_dim(d) ? 0 : static_cast<int32_t>(shapes[i].dim(d));
            const DeviceMemory tail = SizesOf(shapes[i], memory[i]);
            CHORUS_RETURN_IF_ERROR(stager.Write({queue, request.cancellation()}, tail,
                                                HostBuffer::Borrow(sizes.data(), tail.size)));
          }
          return absl::OkStatus();
        };
  }
  admission.Answer(admission.Add(std::move(value), allocate.tag), allocate.reply);
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Download& download) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(download.handle, download.replica));
  if (!download.layout)
    return AdmitDownload(admission, *value, download.replica, Literal::Uninitialized);
  CHORUS_RETURN_IF_ERROR(download.layout->Validate());
  CHORUS_RETURN_IF_ERROR(CheckDestination(value->shape, *download.layout));
  return AdmitDownload(admission, *value, download.replica,
                       [layouts = download.layout->Leaves()](const Shape& actual) {
                         std::vector<Shape> leaves = actual.Leaves();
                         for (size_t i = 0; i < leaves.size(); ++i)
                           leaves[i] = leaves[i].WithLayout(layouts[i].minor_to_major());
                         return Literal::Uninitialized(actual.WithLeaves(leaves));
                       });
}

absl::Status Admit(Admission& admission, DownloadInto& download) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(download.handle, download.replica));
  CHORUS_RETURN_IF_ERROR(download.destination.Validate());
  CHORUS_RETURN_IF_ERROR(CheckDestination(value->shape, download.destination.shape()));
  return AdmitDownload(admission, *value, download.replica,
                       [destination = std::move(download.destination)](const Shape& actual) {
                         return ViewFor(actual, destination);
                       });
}

absl::Status Admit(Admission& admission, ReadShape& read) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(read.handle, read.replica));
  if (value->shape.is_dynamic()) return AdmitDownload(admission, *value, read.replica, nullptr);
  if (admission.Commit()) admission.request().value = value->shape;
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, AllocatePinned& allocate) {
  if (allocate.size < 0) return InvalidArgument("cannot allocate ", allocate.size, " bytes");
  CHORUS_RETURN_IF_ERROR(admission.NewValue(Shape(), allocate.replica).status());
  CHORUS_ASSIGN_OR_RETURN(
      BufferRef buffer,
      admission.Reserve(allocate.replica, MemoryKind::kPinnedHost, allocate.size));
  if (!admission.Commit()) return absl::OkStatus();
  admission.AddJob(allocate.replica, Lane::kUpload, "pinned allocation").work =
      [&request = admission.request(), buffer](CommandQueue&) {
        CHORUS_RETURN_IF_ERROR(buffer->Materialize());
        request.value = HostBuffer(buffer,
                                   {static_cast<std::byte*>(buffer->memory().address),
                                    static_cast<size_t>(buffer->size())},
                                   /*pinned=*/true);
        return absl::OkStatus();
      };
  return absl::OkStatus();
}

absl::Status Admit(Admission& admission, Advise& advise) {
  CHORUS_ASSIGN_OR_RETURN(Value * value, admission.Find(advise.handle, std::nullopt));
  if (advise.advice > MemoryAdvice::kPreferHost)
    return InvalidArgument("there is no advice numbered ", static_cast<int>(advise.advice));
  for (const BufferRef& buffer : value->buffers) {
    const MemoryKind kind = buffer->allocator().kind();
    if (kind != MemoryKind::kUnified) {
      return FailedPrecondition("advice is for unified memory, but handle ", advise.handle.id,
                                " is in ", Name(kind), " memory");
    }
  }
  if (!admission.Commit()) return absl::OkStatus();
  for (int index = value->first_replica; index < value->end_replica; ++index) {
    Job& job = admission.AddJob(index, Lane::kUpload, "advice", 0);
    for (const BufferRef& leaf : value->On(index)) Admission::Reads(job, *leaf);
    job.work = [leaves = LeavesOn(*value, index), advice = advise.advice](CommandQueue& queue) {
      for (const BufferRef& leaf : leaves)
        CHORUS_RETURN_IF_ERROR(queue.Advise(leaf->memory(), advice));
      return absl::OkStatus();
    };
  }
  return absl::OkStatus();
}

}  // namespace chorus
