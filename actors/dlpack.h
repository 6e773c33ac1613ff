#pragma once

// Exchanging arrays with other libraries through DLPack, without a copy.
//
// To import, Register what FromDlpack gives, with `await_ready` if it is still being written. To
// export, pass ToDlpack a buffer from a Resolve, which answers once the value is defined.

#include <absl/status/statusor.h>

#include "chorus/messages/buffers.h"

struct DLManagedTensor;

namespace chorus {

/// On success the result owns `tensor`, whose deleter then runs on any thread and must not block.
/// InvalidArgument unless it is dense and row-major; Unimplemented for its type or device.
absl::StatusOr<ShapedBuffer> FromDlpack(DLManagedTensor* tensor, int replica);

/// A tensor that shares `buffer`'s owner until its deleter is called.
/// InvalidArgument unless the value is an array of static shape; Unimplemented for its type.
absl::StatusOr<DLManagedTensor*> ToDlpack(const ShapedBuffer& buffer);

}  // namespace chorus
