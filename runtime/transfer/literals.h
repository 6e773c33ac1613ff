#pragma once

// Checks and views of the literals that go to and from devices.

#include <absl/status/statusor.h>

#include <optional>

#include "chorus/runtime/core/literal.h"

namespace chorus {

/// A copy of at most this many bytes takes microseconds, so an actor may make it itself.
inline constexpr int64_t kBriefBytes = 32 << 10;

/// The shape that `value` has on a device: `requested` if it fits that, or else its own.
absl::StatusOr<Shape> DeviceShapeFor(const Literal& value, const std::optional<Shape>& requested);

/// Whether a row-major literal of this shape has the same bytes as the device has.
bool IsPlain(const Shape& shape);

/// Whether a host device's programs can work on this memory where it is.
bool Aligned(const HostBuffer& buffer);

/// Whether any of `value`'s memory is the caller's, and so cannot be kept beyond a request.
bool Borrows(const Literal& value);

/// A view of the front of `destination`, in its layout, with the sizes of `actual`.
/// InvalidArgument unless they have the same structure and types, and it is large enough.
absl::StatusOr<Literal> ViewFor(const Shape& actual, const Literal& destination);

/// Writes `from` into the memory of the compatible literal `to`.
void CopyLiteral(const Literal& from, const Literal& to);

}  // namespace chorus
