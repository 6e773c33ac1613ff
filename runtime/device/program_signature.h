#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "chorus/runtime/core/shape.h"

namespace chorus {

/// A result leaf that takes over the memory of a parameter leaf, whose argument is donated.
/// Parameter leaves are numbered across all parameters.
struct Alias {
  int64_t result_leaf = 0;
  int64_t parameter_leaf = 0;
};

/// How a global array of a `pmap` or `shard_map` export is divided among the replicas.
struct Sharding {
  Shape global;
  /// For each replica, the index in `global` of the first element of its block.
  std::vector<std::vector<int64_t>> origins;
};

/// What one replica of a program takes and gives. Arrays are row-major.
struct ProgramSignature {
  /// The position of the one parameter or result of this name, or InvalidArgument.
  absl::StatusOr<int> FindParameter(const std::string& wanted) const;
  absl::StatusOr<int> FindResult(const std::string& wanted) const;
  /// For errors, such as "2 of step ('params.bias')".
  std::string DescribeParameter(size_t position) const;
  /// Their names, or the first and last few of many.
  std::string ListParameters() const;
  absl::Status CheckArgumentCount(size_t count) const;

  std::string name;
  std::vector<Shape> parameters;
  Shape result;
  std::vector<Alias> aliases;
  /// How many replicas the program runs on, which may be any of the runtime's; 0 if it runs on any
  /// number. It comes from the mesh, from `replica_count=` or from the collectives. If those need a
  /// count but allow several, it is that of the runtime which loaded the program.
  int replica_count = 0;
  /// One per leaf if the program has a mesh, and otherwise empty.
  std::vector<Sharding> parameter_shardings;
  std::vector<Sharding> result_shardings;
  /// The distinct item shapes of the program's infeed and outfeed instructions.
  std::vector<Shape> infeed_shapes;
  std::vector<Shape> outfeed_shapes;
  /// JAX's paths with dots, such as "params.layers.0.kernel": one for each parameter, and one for
  /// each element of a tuple result. Empty if the program does not give them.
  std::vector<std::string> parameter_names;
  std::vector<std::string> result_names;
};

}  // namespace chorus
