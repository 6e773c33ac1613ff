#include <algorithm>

#include "chorus/runtime/hlo/shape_check.h"

namespace chorus::hlo {
namespace {

using enum Opcode;

bool DistinctIds(Dims ids) {
  std::ranges::sort(ids);
  return ids.empty() || (ids[0] >= 0 && std::ranges::adjacent_find(ids) == ids.end());
}

absl::Status CheckParticipants(const Instruction& it) {
  const Collective& collective = it.attributes().collective;
  Dims sources, targets, members;
  for (const Dims& pair : collective.source_target_pairs) {
    CHORUS_REQUIRE(pair.size() == 2, "each of source_target_pairs must be {source,target}");
    sources.push_back(pair[0]);
    targets.push_back(pair[1]);
  }
  CHORUS_REQUIRE(DistinctIds(sources) && DistinctIds(targets),
                 "source_target_pairs repeats a source or a target, or has a negative one");
  for (const Dims& group : collective.replica_groups) {
    CHORUS_REQUIRE(!group.empty(), "one of its replica groups is empty");
    CHORUS_REQUIRE(group.size() == collective.replica_groups[0].size() || it.opcode() == kAllReduce,
                   "its replica groups differ in size");
    members.insert(members.end(), group.begin(), group.end());
  }
  CHORUS_REQUIRE(DistinctIds(members),
                 "its replica groups repeat a replica or have a negative one");
  CHORUS_REQUIRE(members.empty() || std::ranges::max(members) < std::ssize(members) ||
                     it.opcode() == kCollectiveBroadcast,
                 "its replica groups leave out a replica");
  return absl::OkStatus();
}

// How many devices take part together, or 0 if that depends on how the module is run.
int64_t GroupSize(const Instruction& it) {
  const Collective& collective = it.attributes().collective;
  const bool spans_partitions =
      collective.channel_id >= 0 && !collective.use_global_device_ids && it.opcode() != kAllToAll;
  if (collective.replica_groups.empty() || spans_partitions) return 0;
  return std::ssize(collective.replica_groups[0]);
}

// Checks that `whole` is `part` repeated along `axis`, `times` times if that is known, and sets it.
absl::Status ExpectRepeated(const Shape& whole, const Shape& part, int64_t axis, int64_t& times) {
  CHORUS_REQUIRE(whole.rank() == part.rank(), whole.ToString(), " and ", part.ToString(),
                 " differ in rank");
  if (times == 0 && part.dim(axis) > 0)
    times = std::max<int64_t>(whole.dim(axis) / part.dim(axis), 1);
  Dims dims = part.dims();
  dims[axis] = Narrow(Wide{dims[axis]} * times);
  return ExpectShape("the array over the whole group", whole, Shape(part.type(), dims));
}

}  // namespace

absl::Status CheckCollective(const Instruction& it) {
  CHORUS_RETURN_IF_ERROR(CheckParticipants(it));
  const std::vector<Shape> results =
      it.shape().is_tuple() ? it.shape().elements() : std::vector<Shape>{it.shape()};
  CHORUS_RETURN_IF_ERROR(ExpectCount("results", results.size(), it.operand_count()));
  int64_t group_size = GroupSize(it);
  for (int i = 0; i < it.operand_count(); ++i) {
    const Shape& operand = it.operand(i)->shape();
    if (!it.callees().empty()) {
      CHORUS_RETURN_IF_ERROR(ExpectCombiner(*it.callee(), {&it.operands()[i], 1}));
    }
    if (it.opcode() != kAllGather && it.opcode() != kReduceScatter) {
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, results[i]));
      continue;
    }
    CHORUS_RETURN_IF_ERROR(ExpectOneDim(it, operand.rank()));
    const bool gathers = it.opcode() == kAllGather;
    CHORUS_RETURN_IF_ERROR(ExpectRepeated(gathers ? results[i] : operand,
                                          gathers ? operand : results[i], it.dimensions()[0],
                                          group_size));
  }
  if (it.opcode() != kAllToAll) return absl::OkStatus();
  if (it.dimensions().empty()) {
    for (int i = 1; i < it.operand_count(); ++i) {
      CHORUS_RETURN_IF_ERROR(ExpectOperand(it, i, results[0]));
    }
    return group_size == 0 ? absl::OkStatus() : ExpectCount("operands", results.size(), group_size);
  }
  CHORUS_RETURN_IF_ERROR(ExpectCount("operands", results.size(), 1));
  CHORUS_RETURN_IF_ERROR(ExpectOneDim(it, results[0].rank()));
  CHORUS_REQUIRE(group_size == 0 || results[0].dim(it.dimensions()[0]) % group_size == 0,
                 results[0].ToString(), " cannot be split among ", group_size, " replicas");
  return absl::OkStatus();
}

}  // namespace chorus::hlo
