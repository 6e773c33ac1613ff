#pragma once

// Reads the Shardy attributes of a `pmap` or `shard_map` export.

#include <absl/status/statusor.h>

#include <vector>

#include "chorus/runtime/hlo/module.h"

namespace chorus::compile {

/// How one array is divided.
struct Division {
  /// For each replica, the number of its block along each dimension.
  std::vector<hlo::Dims> blocks;
  /// The replicas that share an array, each in the order of the mesh. There are several groups if
  /// some axes are left to an outer `shard_map`.
  std::vector<hlo::Dims> groups;
  /// If the array is unreduced over some axes, the replicas whose blocks must be combined with
  /// `reduction` to give its value. Otherwise there are no such groups.
  std::vector<hlo::Dims> unreduced_groups;
  hlo::Opcode reduction = hlo::Opcode::kAdd;
};

/// One entry per array of an xla.sdy.GlobalToLocalShape or LocalToGlobalShape call.
absl::StatusOr<std::vector<Division>> ParseShardings(const hlo::Module& module,
                                                     const hlo::Instruction& call);

}  // namespace chorus::compile
