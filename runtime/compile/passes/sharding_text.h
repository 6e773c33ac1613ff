#pragma once

// Reads the Shardy attributes of a `pmap` or `shard_map` export.

#include <absl/status/statusor.h>

#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// For each replica, the number of its block along each dimension of one array.
using BlockNumbers = std::vector<hlo::Dims>;

/// One entry per array of an xla.sdy.GlobalToLocalShape or LocalToGlobalShape call.
absl::StatusOr<std::vector<BlockNumbers>> ParseShardings(const hlo::Module& module,
                                                         const hlo::Instruction& call);

}  // namespace chorus::compile
