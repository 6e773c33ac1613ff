#pragma once

// A dynamic array on a device has its live elements dense at the front, room up to its bounds, and
// then one int32 size for every dimension.

#include <absl/status/statusor.h>

#include <memory>
#include <span>

#include "chorus/runtime/core/shape.h"
#include "chorus/runtime/transfer/stager.h"

namespace chorus {

/// Where the sizes of the dynamic array `shape` are within its memory.
DeviceMemory SizesOf(const Shape& shape, DeviceMemory memory);

/// Reads sizes back for one stream, through a small pinned pool so that all of a value's leaves
/// cost one wait. A leaf whose sizes outgrow a slot, or that finds none free, uses pageable memory.
class ShapeReader {
 public:
  static constexpr int64_t kPoolBytes = 128 << 10;
  static constexpr int64_t kSlotBytes = 128;

  ShapeReader(std::shared_ptr<Allocator> pinned, Stager& stager)
      : pinned_(std::move(pinned)), stager_(stager) {}

  /// The static shape that `leaves` hold now. OutOfRange for a size that is over its bound.
  absl::StatusOr<Shape> Read(const TransferContext& context, const Shape& shape,
                             std::span<const DeviceMemory> leaves);

 private:
  const std::shared_ptr<Allocator> pinned_;
  Stager& stager_;
  HostBuffer pool_;  // Made on first use.
};

}  // namespace chorus
