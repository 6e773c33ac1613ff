#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <span>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/buffer.h"
#include "chorus/runtime/transfer/dynamic_shape.h"
#include "chorus/runtime/transfer/literals.h"
#include "chorus/runtime/transfer/stager.h"

namespace chorus {

using MemoryList = absl::InlinedVector<DeviceMemory, 8>;

/// The memory of `buffers`, allocating those that are only reserved.
absl::StatusOr<MemoryList> Materialize(std::span<const BufferRef> buffers);

/// Converts between literals and the device's form, on one stream: row-major, packed, and with
/// dynamic sizes.
class Transferer {
 public:
  Transferer(const std::shared_ptr<Allocator>& staging, int64_t staging_bytes, bool force_staging)
      : stager_(staging, staging_bytes, force_staging), shapes_(staging, stager_) {}

  Stager& stager() { return stager_; }
  ShapeReader& shapes() { return shapes_; }

  /// `value` fits `shape`, and stays alive until the queue has passed this point.
  absl::Status Upload(const TransferContext& context, const Literal& value, const Shape& shape,
                      std::span<const DeviceMemory> leaves);

  /// Writes into the memory of `destination`, which has the value's actual shape in any layout.
  /// Pinned memory is complete only once the queue has passed this point.
  absl::Status Download(const TransferContext& context, std::span<const DeviceMemory> leaves,
                        const Literal& destination);

 private:
  absl::Status UploadArray(const TransferContext& context, const Literal& value, const Shape& shape,
                           DeviceMemory memory);
  absl::Status DownloadArray(const TransferContext& context, DeviceMemory memory,
                             const Literal& destination);

  Stager stager_;
  ShapeReader shapes_;
};

}  // namespace chorus
