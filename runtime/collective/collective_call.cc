#include "chorus/runtime/collective/collective_call.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {

const char* CollectiveCall::name() const {
  constexpr const char* kNames[] = {"all-reduce", "reduce-scatter", "all-gather", "all-to-all",
                                    "collective-permute"};
  return kNames[kind];
}

uint64_t CollectiveCall::Fingerprint() const {
  uint64_t hash = kind;
  const auto mix = [&](uint64_t value) { hash = (hash + value + 1) * 0x9E3779B97F4A7C15U; };
  mix(static_cast<uint64_t>(reduction));
  for (const int member : group) mix(member);
  for (const ReduceBuffer& buffer : buffers) {
    mix(buffer.input.size);
    mix(static_cast<uint64_t>(buffer.type));
  }
  for (const auto& [source, target] : pairs) {
    mix(source);
    mix(target);
  }
  return hash;
}

absl::Status CallCommunicator::AllReduce(CommandQueue& queue, ReplicaGroup group,
                                         Reduction reduction,
                                         std::span<const ReduceBuffer> buffers) {
  return CheckAndRun({CollectiveCall::kAllReduce, &queue, group, buffers, reduction});
}

absl::Status CallCommunicator::ReduceScatter(CommandQueue& queue, ReplicaGroup group,
                                             Reduction reduction, const ReduceBuffer& buffer) {
  return CheckAndRun({CollectiveCall::kReduceScatter, &queue, group, {&buffer, 1}, reduction});
}

absl::Status CallCommunicator::AllGather(CommandQueue& queue, ReplicaGroup group,
                                         DeviceMemory input, DeviceMemory output) {
  const ReduceBuffer bytes = {ElementType::kU8, input, output};
  return CheckAndRun({CollectiveCall::kAllGather, &queue, group, {&bytes, 1}});
}

absl::Status CallCommunicator::AllToAll(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                                        DeviceMemory output) {
  const ReduceBuffer bytes = {ElementType::kU8, input, output};
  return CheckAndRun({CollectiveCall::kAllToAll, &queue, group, {&bytes, 1}});
}

absl::Status CallCommunicator::Permute(CommandQueue& queue,
                                       std::span<const std::pair<int, int>> pairs,
                                       DeviceMemory input, DeviceMemory output) {
  if (std::ranges::count(pairs, rank_, &std::pair<int, int>::second) == 0)
    CHORUS_RETURN_IF_ERROR(queue.Fill(std::exchange(output, {}), 0));
  for (auto next = static_cast<int>(everyone_.size()); next < std::ssize(participants_); ++next)
    everyone_.push_back(next);
  const ReduceBuffer bytes = {ElementType::kU8, input, output};
  return CheckAndRun(
      {CollectiveCall::kPermute, &queue, everyone_, {&bytes, 1}, Reduction::kSum, pairs});
}

absl::Status CallCommunicator::CheckAndRun(const CollectiveCall& call) {
  const auto check = [&](int named) { return CheckRank(call.name(), named, participants_.size()); };
  for (const int member : call.group) CHORUS_RETURN_IF_ERROR(check(member));
  for (const auto& [source, target] : call.pairs) {
    CHORUS_RETURN_IF_ERROR(check(source));
    CHORUS_RETURN_IF_ERROR(check(target));
  }
  if (std::ranges::count(call.group, rank_) == 0)
    return InvalidArgument("replica ", participants_[rank_].replica, " is in no group of ",
                           call.name());
  return Run(call);
}

}  // namespace chorus
