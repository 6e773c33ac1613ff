// The operations that move bytes, on the upload and download streams.

#include "chorus/actors/device/task.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::StatusOr<Literal> DestinationFor(const command::Download& download, const Shape& actual) {
  if (download.destination.value) return ViewFor(actual, *download.destination.value);
  if (!download.layout) return Literal::Uninitialized(actual);
  const std::vector<Shape> layouts = download.layout->Leaves();
  std::vector<Shape> leaves = actual.Leaves();
  for (size_t i = 0; i < leaves.size(); ++i)
    leaves[i] = leaves[i].WithLayout(layouts[i].minor_to_major());
  return Literal::Uninitialized(actual.WithLeaves(leaves));
}

struct Transfer {
  absl::Status operator()(const command::Upload& upload) const {
    return transferer.Upload(context, bound.command.payload->value, upload.shape, outputs);
  }

  absl::Status operator()(const command::Zero& zero) const {
    const std::vector<Shape> leaves = zero.shape.Leaves();
    for (size_t i = 0; i < leaves.size(); ++i) {
      CHORUS_RETURN_IF_ERROR(context.queue.Fill(outputs[i], 0));
      if (!leaves[i].is_dynamic()) continue;
      std::vector<int32_t> sizes(leaves[i].rank());
      for (int d = 0; d < leaves[i].rank(); ++d)
        sizes[d] = leaves[i].is_dynamic_dim(d) ? 0 : static_cast<int32_t>(leaves[i].dim(d));
      const DeviceMemory tail = SizesOf(leaves[i], outputs[i]);
      CHORUS_RETURN_IF_ERROR(
          transferer.stager().Write(context, tail, HostBuffer::Borrow(sizes.data(), tail.size)));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const command::Download& download) const {
    CHORUS_ASSIGN_OR_RETURN(const Shape actual,
                            transferer.shapes().Read(context, download.shape, inputs));
    Literal& value = NewPayload().value;
    CHORUS_ASSIGN_OR_RETURN(value, DestinationFor(download, actual));
    return transferer.Download(context, inputs, value);
  }

  absl::Status operator()(const command::ReadShape& read) const {
    CHORUS_ASSIGN_OR_RETURN(bound.result, transferer.shapes().Read(context, read.shape, inputs));
    return absl::OkStatus();
  }

  absl::Status operator()(const command::Write& write) const {
    const command::Payload& payload = *bound.command.payload;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const command::Loan* loan = payload.loan.value.get()) {
        CHORUS_RETURN_IF_ERROR(context.queue.CopyFromPeer(
            *loan->lender, loan->ranges[i], outputs[i].Slice(write.offset, loan->ranges[i].size)));
      } else {
        CHORUS_RETURN_IF_ERROR(transferer.stager().Write(
            context, outputs[i].Slice(write.offset, payload.bytes[i].size()), payload.bytes[i]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const command::Read& read) const {
    if (read.lend) return absl::OkStatus();
    std::vector<HostBuffer>& bytes = NewPayload().bytes;
    for (const DeviceMemory& input : inputs) {
      const DeviceMemory range = RangeOf(read, input);
      const std::optional<HostBuffer>& given = read.destination.value;
      CHORUS_ASSIGN_OR_RETURN(bytes.emplace_back(),
                              given ? *given : HostBuffer::Allocate(range.size));
      CHORUS_RETURN_IF_ERROR(transferer.stager().Read(context, range, bytes.back()));
    }
    return absl::OkStatus();
  }

  absl::Status operator()(const command::Copy& copy) const {
    return context.queue.Copy(inputs[0].Slice(copy.from_offset, copy.size),
                              outputs[0].Slice(copy.to_offset, copy.size));
  }

  absl::Status operator()(const command::Advise& advise) const {
    for (const DeviceMemory& input : inputs)
      CHORUS_RETURN_IF_ERROR(context.queue.Advise(input, advise.advice));
    return absl::OkStatus();
  }

  absl::Status operator()(const command::Adopt& adopt) const {
    return adopt.await_ready.value(context.queue.native_handle());
  }

  // The others are on a stream only for the buffers that they first make.
  absl::Status operator()(const auto& /*operation*/) const { return absl::OkStatus(); }

  command::Payload& NewPayload() const {
    return *bound.result.emplace<std::shared_ptr<command::Payload>>(
        std::make_shared<command::Payload>());
  }

  BoundCommand& bound;
  Transferer& transferer;
  const TransferContext& context;
  const MemoryList& inputs;
  const MemoryList& outputs;
};

}  // namespace

DeviceMemory RangeOf(const command::Read& read, DeviceMemory buffer) {
  return buffer.Slice(read.offset, read.size.value_or(buffer.size - read.offset));
}

absl::Status IssueTransfer(BoundCommand& bound, Transferer& transferer,
                           const TransferContext& context) {
  CHORUS_ASSIGN_OR_RETURN(const MemoryList inputs, Materialize(bound.inputs));
  CHORUS_ASSIGN_OR_RETURN(const MemoryList outputs, Materialize(bound.outputs));
  return std::visit(Transfer{bound, transferer, context, inputs, outputs}, bound.command.operation);
}

}  // namespace chorus
