#pragma once

#include <memory>
#include <vector>

#include "chorus/runtime/device/executable.h"

namespace chorus {

/// An executable, with what every launch of it would otherwise work out again.
struct LoadedProgram {
  static constexpr int64_t kNotAliased = -1;

  explicit LoadedProgram(std::shared_ptr<const Executable> loaded);

  std::shared_ptr<const Executable> executable;
  std::vector<Shape> result_leaves;
  /// For each result leaf, the parameter leaf whose memory it takes.
  std::vector<int64_t> aliased_leaf;
  std::vector<int> donated_parameters;
};

}  // namespace chorus
