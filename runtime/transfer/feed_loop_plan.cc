#include "chorus/runtime/transfer/feed_loop_plan.h"

#include <algorithm>
#include <limits>

#include "chorus/runtime/core/host_buffer.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

using Selection = FeedLoopPlan::Selection;

// Gives the chosen values in the order of choice, and the others in their own, with `last` last.
absl::StatusOr<std::pair<Selection, Selection>> Partition(const std::vector<Shape>& values,
                                                          const std::vector<int>& chosen,
                                                          const char* noun,
                                                          const std::vector<int>& last = {}) {
  std::vector<int64_t> first_leaf = {0};
  for (const Shape& value : values) first_leaf.push_back(first_leaf.back() + value.leaf_count());
  std::vector<bool> taken(values.size());
  const auto take = [&](int index, Selection& selection) {
    taken[index] = true;
    selection.indices.push_back(index);
    selection.shapes.push_back(values[index]);
    for (int64_t leaf = first_leaf[index]; leaf < first_leaf[index + 1]; ++leaf)
      selection.leaves.push_back(leaf);
  };
  std::pair<Selection, Selection> parts;
  for (const int index : chosen) {
    if (index < 0 || index >= std::ssize(values))
      return InvalidArgument("cannot feed ", noun, " ", index, ": the program has ", values.size());
    if (taken[index]) return InvalidArgument(noun, " ", index, " is fed twice");
    take(index, parts.first);
  }
  std::vector<int> others;
  for (int index = 0; index < std::ssize(values); ++index) {
    if (!taken[index]) others.push_back(index);
  }
  std::ranges::stable_partition(
      others, [&](int index) { return !std::ranges::binary_search(last, index); });
  for (const int index : others) take(index, parts.second);
  return parts;
}

absl::Status CheckCarried(const ProgramSignature& step, const Selection& carried,
                          const Selection& held, size_t bound) {
  for (size_t i = 0; i < carried.shapes.size(); ++i) {
    const std::string result =
        Cat("result ", carried.indices[i], ", ", carried.shapes[i].ToString(), ",");
    if (i + bound >= held.shapes.size()) {
      return InvalidArgument(
          result, " is not sent to the outfeed, and no parameter is left to carry it into");
    }
    if (!carried.shapes[i].Compatible(held.shapes[i])) {
      return InvalidArgument(result, " cannot be carried into parameter ",
                             step.DescribeParameter(held.indices[i]), ", ",
                             held.shapes[i].ToString());
    }
  }
  return absl::OkStatus();
}

FeedLoopPlan::Slot AddSlot(ExecutionNeeds& needs, const Shape& leaf) {
  constexpr int64_t kAlignment = HostBuffer::kAlignment;
  int64_t& total = needs.scratch_bytes[0];
  const int64_t offset = (total + kAlignment - 1) / kAlignment * kAlignment;
  total = offset + leaf.device_bytes();
  return {offset, leaf.device_bytes()};
}

}  // namespace

absl::StatusOr<FeedLoopPlan> FeedLoopPlan::Make(const ProgramSignature& step,
                                                const ExecutionNeeds& step_needs,
                                                const FeedBinding& binding) {
  if (binding.max_steps.value_or(0) < 0) return InvalidArgument("max_steps is negative");
  FeedLoopPlan plan = {
      .needs = step_needs,
      .max_steps = binding.max_steps.value_or(std::numeric_limits<int64_t>::max())};
  Selection carried;
  CHORUS_ASSIGN_OR_RETURN(
      std::tie(plan.fed, plan.held),
      Partition(step.parameters, binding.infeed_parameters, "parameter", binding.bound_parameters));
  CHORUS_ASSIGN_OR_RETURN(
      std::tie(plan.emitted, carried),
      Partition(step.result.is_tuple() ? step.result.elements() : std::vector{step.result},
                binding.outfeed_results, "result"));
  CHORUS_RETURN_IF_ERROR(CheckCarried(step, carried, plan.held, binding.bound_parameters.size()));

  plan.signature = {.name = step.name,
                    .parameters = plan.held.shapes,
                    .result = Shape::Tuple(carried.shapes),
                    .replica_count = step.replica_count};
  for (size_t i = 0; !step.parameter_names.empty() && i < plan.held.indices.size(); ++i)
    plan.signature.parameter_names.push_back(step.parameter_names[plan.held.indices[i]]);
  plan.needs.brief = false;
  plan.needs.infeed |= !plan.fed.shapes.empty();
  plan.needs.outfeed |= !plan.emitted.shapes.empty();

  const std::vector<Shape> result_leaves = step.result.Leaves();
  plan.results.resize(result_leaves.size());
  for (const Alias& alias : step.aliases)
    plan.results[alias.result_leaf].alias = alias.parameter_leaf;
  for (int64_t i = 0; i < std::ssize(carried.leaves); ++i) {
    plan.results[carried.leaves[i]].carry = plan.held.leaves[i];
    plan.signature.aliases.push_back({i, i});
  }
  for (const Shape& leaf : plan.fed.AsItem().Leaves())
    plan.fed_slots.push_back(AddSlot(plan.needs, leaf));
  for (size_t i = 0; i < plan.results.size(); ++i) {
    Result& result = plan.results[i];
    result.in_place =
        result.alias != kNone &&
        (result.alias == result.carry || std::ranges::count(plan.fed.leaves, result.alias) > 0);
    if (!result.in_place) result.spare = AddSlot(plan.needs, result_leaves[i]);
  }
  for (const int64_t leaf : plan.fed.leaves)
    plan.fed_written.push_back(std::ranges::count(plan.results, leaf, &Result::alias) > 0);
  return plan;
}

}  // namespace chorus
