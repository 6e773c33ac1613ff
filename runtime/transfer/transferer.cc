#include "chorus/runtime/transfer/transferer.h"

#include <algorithm>

#include "chorus/runtime/core/element_check.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/strided_copy.h"
#include "chorus/runtime/transfer/packing.h"

namespace chorus {
namespace {

// The elements of a sub-byte array that the packed chunk at `offset` holds.
std::span<std::byte> ElementsOf(const Literal& array, int64_t offset, std::span<std::byte> chunk) {
  const int64_t per_byte = 8 / BitWidth(array.shape().type());
  return array.buffer().Slice(offset * per_byte, std::ssize(chunk) * per_byte).bytes();
}

absl::Status CheckLeaves(const Literal& value) {
  for (const Literal& element : value.elements()) CHORUS_RETURN_IF_ERROR(CheckLeaves(element));
  return CheckElements(value.shape().type(), value.bytes());
}

}  // namespace

absl::StatusOr<MemoryList> Materialize(std::span<const BufferRef> buffers) {
  MemoryList memory;
  memory.reserve(buffers.size());
  for (const BufferRef& buffer : buffers) {
    CHORUS_RETURN_IF_ERROR(buffer->Materialize());
    memory.push_back(buffer->memory());
  }
  return memory;
}

absl::StatusOr<Shape> DeviceShapeFor(const Literal& value, const std::optional<Shape>& requested) {
  CHORUS_RETURN_IF_ERROR(value.Validate());
  const Shape& shape = requested ? *requested : value.shape();
  CHORUS_RETURN_IF_ERROR(shape.Validate());
  if (!FitsWithin(value.shape(), shape)) {
    return InvalidArgument("a literal of shape ", value.shape().ToString(), " does not fit ",
                           shape.ToString());
  }
  CHORUS_RETURN_IF_ERROR(CheckLeaves(value));
  return shape.WithoutLayout();
}

bool Borrows(const Literal& value) {
  return (value.buffer().size() > 0 && value.buffer().borrowed()) ||
         std::any_of(value.elements().begin(), value.elements().end(), Borrows);
}

absl::StatusOr<Literal> ViewFor(const Shape& actual, const Literal& destination) {
  CHORUS_RETURN_IF_ERROR(destination.Validate());
  const Shape& room = destination.shape();
  if (actual.Compatible(room)) return destination;
  if (actual.type() != room.type() || actual.elements().size() != room.elements().size() ||
      !std::equal(actual.dims().begin(), actual.dims().end(), room.dims().begin(),
                  room.dims().end(), std::less_equal())) {
    return InvalidArgument("a value of shape ", actual.ToString(),
                           " does not fit a destination of shape ", room.ToString());
  }
  if (!actual.is_tuple()) {
    return Literal(actual.WithLayout(room.minor_to_major()),
                   destination.buffer().Slice(0, actual.host_bytes()));
  }
  std::vector<Literal> elements(actual.elements().size());
  for (size_t i = 0; i < elements.size(); ++i) {
    CHORUS_ASSIGN_OR_RETURN(elements[i], ViewFor(actual.elements()[i], destination.elements()[i]));
  }
  return Literal::Tuple(std::move(elements));
}

void CopyLiteral(const Literal& from, const Literal& to) {
  for (size_t i = 0; i < from.elements().size(); ++i)
    CopyLiteral(from.elements()[i], to.elements()[i]);
  const Shape& shape = from.shape();
  if (!shape.is_array()) return;
  if (shape.is_row_major() && to.shape().is_row_major()) {
    std::copy(from.bytes().begin(), from.bytes().end(), to.buffer().data());
  } else {
    StridedCopy(shape.dims(), HostByteWidth(shape.type()), from.buffer().data(), Strides(shape),
                to.buffer().data(), Strides(to.shape()));
  }
}

absl::Status Transferer::Upload(const TransferContext& context, const Literal& value,
                                const Shape& shape, std::span<const DeviceMemory> leaves) {
  if (!shape.is_tuple()) return UploadArray(context, value, shape, leaves[0]);
  for (size_t i = 0; i < shape.elements().size(); ++i) {
    CHORUS_RETURN_IF_ERROR(Upload(context, value.elements()[i], shape.elements()[i], leaves));
    leaves = leaves.subspan(shape.elements()[i].leaf_count());
  }
  return absl::OkStatus();
}

absl::Status Transferer::UploadArray(const TransferContext& context, const Literal& value,
                                     const Shape& shape, DeviceMemory memory) {
  CHORUS_ASSIGN_OR_RETURN(const Literal dense, value.RowMajor());
  const DeviceMemory data = memory.Slice(0, dense.shape().device_bytes());
  if (IsSubByte(shape.type())) {
    CHORUS_RETURN_IF_ERROR(
        stager_.Write(context, data, [&](int64_t offset, std::span<std::byte> chunk) {
          Pack(shape.type(), ElementsOf(dense, offset, chunk), chunk.data());
        }));
  } else {
    CHORUS_RETURN_IF_ERROR(stager_.Write(context, data, dense.buffer()));
  }
  if (!shape.is_dynamic()) return absl::OkStatus();
  const DeviceMemory tail = SizesOf(shape, memory);
  CHORUS_RETURN_IF_ERROR(
      context.queue.Fill(memory.Slice(data.size, memory.size - data.size - tail.size), 0));
  std::vector<int32_t> sizes(dense.shape().dims().begin(), dense.shape().dims().end());
  return stager_.Write(context, tail, HostBuffer::Borrow(sizes.data(), tail.size));
}

absl::Status Transferer::Download(const TransferContext& context,
                                  std::span<const DeviceMemory> leaves,
                                  const Literal& destination) {
  if (!destination.shape().is_tuple()) return DownloadArray(context, leaves[0], destination);
  for (const Literal& element : destination.elements()) {
    CHORUS_RETURN_IF_ERROR(Download(context, leaves, element));
    leaves = leaves.subspan(element.shape().leaf_count());
  }
  return absl::OkStatus();
}

absl::Status Transferer::DownloadArray(const TransferContext& context, DeviceMemory memory,
                                       const Literal& destination) {
  const Shape& shape = destination.shape();
  if (!shape.is_row_major()) {
    CHORUS_ASSIGN_OR_RETURN(const Literal dense, Literal::Uninitialized(shape.WithoutLayout()));
    CHORUS_RETURN_IF_ERROR(DownloadArray(context, memory, dense));
    CopyLiteral(dense, destination);
    return absl::OkStatus();
  }
  const DeviceMemory data = memory.Slice(0, shape.device_bytes());
  if (!IsSubByte(shape.type())) return stager_.Read(context, data, destination.buffer());
  return stager_.Read(context, data, [&](int64_t offset, std::span<std::byte> chunk) {
    Unpack(shape.type(), chunk.data(), ElementsOf(destination, offset, chunk));
  });
}

}  // namespace chorus
