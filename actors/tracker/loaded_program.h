#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "chorus/messages/common.h"
#include "chorus/runtime/device/execution_needs.h"
#include "chorus/runtime/device/feed_binding.h"
#include "chorus/runtime/device/program_signature.h"

namespace chorus {

/// What a program takes, gives and needs, with what every launch would otherwise work out again.
struct LoadedProgram {
  static constexpr int64_t kNotAliased = -1;

  LoadedProgram(std::shared_ptr<const ProgramId> id, ProgramSignature signature,
                const ExecutionNeeds& needs, std::optional<FeedBinding> feeds = std::nullopt);

  /// The devices keep the code until the last of these goes.
  const std::shared_ptr<const ProgramId> id;
  const ProgramSignature signature;
  const ExecutionNeeds needs;
  /// Set if this is the loop of a run over feeds, around the program that `id` names.
  const std::optional<FeedBinding> feeds;

  const std::vector<Shape> result_leaves;
  /// For each result leaf, the parameter leaf whose memory it takes.
  std::vector<int64_t> aliased_leaf;
  /// For each parameter leaf, whether a result takes its memory.
  std::vector<bool> overwritten_leaf;
  /// For each parameter, the number of its first leaf; and then the number of leaves.
  std::vector<int64_t> first_leaf = {0};
  /// For each parameter, whether any of its leaves is overwritten.
  std::vector<bool> overwritten;
};

}  // namespace chorus
