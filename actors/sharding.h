#pragma once

// Between the global arrays of a `pmap` or `shard_map` export and each replica's block of them.

#include <absl/status/statusor.h>

#include <vector>

#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/device/program_signature.h"

namespace chorus {

/// One array of shape `block` for each replica. InvalidArgument unless `global` has the sharding's
/// shape.
absl::StatusOr<std::vector<Literal>> Split(const Literal& global, const Sharding& sharding,
                                           const Shape& block);

/// The reverse. Where replicas hold the same part, the lowest one's is taken.
absl::StatusOr<Literal> Join(const std::vector<Literal>& blocks, const Sharding& sharding);

}  // namespace chorus
