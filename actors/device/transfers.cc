// The operations that move bytes, on the upload and download streams.

#include <algorithm>

#include "chorus/actors/device/task.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/shared_upload.h"
#include "chorus/runtime/device/wait.h"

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

absl::Status Issue(BoundCommand& bound, Transferer& transferer, const TransferContext& context) {
  CHORUS_ASSIGN_OR_RETURN(const MemoryList inputs, Materialize(bound.inputs));
  CHORUS_ASSIGN_OR_RETURN(const MemoryList outputs, Materialize(bound.outputs));
  return std::visit(Transfer{bound, transferer, context, inputs, outputs}, bound.command.operation);
}

absl::Status AdoptAll(const BufferList& outputs, const std::vector<std::shared_ptr<void>>& blocks,
                      bool shared) {
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i]->Adopt(blocks[i], shared);
  return absl::OkStatus();
}

absl::Status IssueShared(SharedUpload& shared, BoundCommand& bound, Transferer& transferer,
                         const TransferContext& context) {
  if (!shared.claimed.exchange(true)) {
    absl::Status status = Issue(bound, transferer, context);
    if (status.ok()) shared.blocks = ShareAll(bound.outputs);
    shared.settled = true;
    Wake(&shared);
    return status;
  }
  if (!WaitUntil(&shared, context.cancellation, [&] { return shared.settled.load(); }))
    return context.cancellation.status();
  return shared.blocks.empty() ? Issue(bound, transferer, context)
                               : AdoptAll(bound.outputs, shared.blocks, shared.several);
}

}  // namespace

std::vector<std::shared_ptr<void>> ShareAll(const BufferList& buffers) {
  std::vector<std::shared_ptr<void>> blocks;
  for (const BufferRef& buffer : buffers) blocks.push_back(buffer->Share());
  return blocks;
}

DeviceMemory RangeOf(const command::Read& read, DeviceMemory buffer) {
  return buffer.Slice(read.offset, read.size.value_or(buffer.size - read.offset));
}

absl::Status IssueTransfer(BoundCommand& bound, Transferer& transferer,
                           const TransferContext& context) {
  const command::Command& command = bound.command;
  if (const auto* upload = std::get_if<command::Upload>(&command.operation);
      upload != nullptr && upload->shared.value != nullptr)
    return IssueShared(*upload->shared.value, bound, transferer, context);
  const command::Loan* loan =
      command.payload != nullptr ? command.payload->loan.value.get() : nullptr;
  // Only a new buffer of the same size can take another's memory.
  if (loan != nullptr && !loan->blocks.empty() &&
      std::ranges::equal(command.creates, command.outputs, {}, &command::NewBuffer::id) &&
      std::ranges::equal(command.creates, loan->ranges, {}, &command::NewBuffer::size,
                         &DeviceMemory::size)) {
    return AdoptAll(bound.outputs, loan->blocks, /*shared=*/true);
  }
  return Issue(bound, transferer, context);
}

}  // namespace chorus
