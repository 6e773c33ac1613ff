#include "chorus/runtime/transfer/dynamic_shape.h"

#include <algorithm>
#include <cstring>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/buffer.h"

namespace chorus {
namespace {

absl::StatusOr<Shape> WithSizes(const Shape& bounded, const std::byte* sizes) {
  std::vector<int64_t> dims = bounded.dims();
  for (int i = 0; i < bounded.rank(); ++i) {
    int32_t size = 0;
    std::memcpy(&size, sizes + i * sizeof size, sizeof size);
    if (!bounded.is_dynamic_dim(i)) continue;
    if (size < 0 || size > dims[i]) {
      return OutOfRange("dimension ", i, " of ", bounded.ToString(), " has size ", size,
                        ", which is outside its bound");
    }
    dims[i] = size;
  }
  return Shape(bounded.type(), std::move(dims));
}

}  // namespace

DeviceMemory SizesOf(const Shape& shape, DeviceMemory memory) {
  const int64_t bytes = shape.rank() * int64_t{sizeof(int32_t)};
  return memory.Slice(shape.device_bytes() - bytes, bytes);
}

absl::StatusOr<Shape> ShapeReader::Read(const TransferContext& context, const Shape& shape,
                                        std::span<const DeviceMemory> leaves) {
  if (!shape.is_dynamic()) return shape;
  if (!stager_.direct() && pool_.size() == 0)
    pool_ = TakePinned(pinned_, kPoolBytes).value_or(HostBuffer());
  std::vector<Shape> shapes = shape.Leaves();
  std::vector<HostBuffer> sizes(shapes.size());
  int64_t pool_used = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!shapes[i].is_dynamic()) continue;
    const DeviceMemory source = SizesOf(shapes[i], leaves[i]);
    if (source.size <= kSlotBytes && pool_used < pool_.size()) {
      sizes[i] = pool_.Slice(pool_used, source.size);
      pool_used += kSlotBytes;
    } else {
      CHORUS_ASSIGN_OR_RETURN(sizes[i], HostBuffer::Allocate(source.size));
    }
    CHORUS_RETURN_IF_ERROR(stager_.Read(context, source, sizes[i]));
  }
  if (pool_used > 0) CHORUS_RETURN_IF_ERROR(context.queue.Synchronize());
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!shapes[i].is_dynamic()) continue;
    CHORUS_ASSIGN_OR_RETURN(shapes[i], WithSizes(shapes[i], sizes[i].data()));
  }
  return shape.WithLeaves(shapes);
}

}  // namespace chorus
