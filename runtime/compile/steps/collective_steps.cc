#include <numeric>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/steps/steps.h"
#include "chorus/runtime/core/status.h"

namespace chorus::compile {
namespace {

using enum hlo::Opcode;

Reduction ReductionOf(const hlo::Computation& reducer) {
  const bool logical = reducer.root()->shape().type() == ElementType::kPred;
  switch (*SimpleReducer(reducer)) {
    case kAdd:
      return logical ? Reduction::kOr : Reduction::kSum;
    case kMultiply:
      return Reduction::kProduct;
    case kMinimum:
      return Reduction::kMin;
    case kMaximum:
      return Reduction::kMax;
    case kAnd:
      return Reduction::kAnd;
    case kOr:
      return Reduction::kOr;
    default:
      return Reduction::kXor;
  }
}

// The all-reduce of a lone replica.
absl::Status PassOn(CommandQueue& queue, std::span<const ReduceBuffer> buffers) {
  for (const ReduceBuffer& buffer : buffers) {
    if (buffer.input.address != buffer.output.address)
      CHORUS_RETURN_IF_ERROR(queue.Copy(buffer.input, buffer.output));
  }
  return absl::OkStatus();
}

class CollectiveStep final : public Step {
 public:
  CollectiveStep(const hlo::Instruction& collective, const plan::Plan& plan,
                 const CompileTarget& target, int max_replicas)
      : Step("collective", collective.name()),
        opcode_(collective.opcode()),
        inputs_(OperandSlices(collective, plan)),
        outputs_(plan.slices(collective).begin(), plan.slices(collective).end()) {
    if (!collective.callees().empty()) reduction_ = ReductionOf(*collective.callee());
    const hlo::Collective& attributes = collective.attributes().collective;
    for (const hlo::Dims& group : attributes.replica_groups) {
      groups_.emplace_back(group.begin(), group.end());
      group_of_.resize(group_of_.size() + group.size());
    }
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (const int rank : groups_[i]) group_of_[rank] = i;
    }
    if (groups_.empty() && opcode_ == kAllReduce) {
      all_ranks_.resize(max_replicas);
      std::iota(all_ranks_.begin(), all_ranks_.end(), 0);
    }
    for (const hlo::Dims& pair : attributes.source_target_pairs) {
      pairs_.emplace_back(pair[0], pair[1]);
    }
    std::vector<ReduceBuffer> buffers;
    for (const Shape& leaf : collective.shape().Leaves()) buffers.push_back({leaf.type()});
    buffers_.assign(target.executors.size(), buffers);
  }

  absl::Status Run(const Frame& frame) const override {
    std::vector<ReduceBuffer>& buffers = buffers_[frame.device];
    for (size_t i = 0; i < buffers.size(); ++i) {
      buffers[i].input = frame.Memory(inputs_[i]);
      buffers[i].output = frame.Memory(outputs_[i]);
    }
    CommandQueue& queue = *frame.context.queue;
    if (opcode_ == kAllReduce && frame.context.replica_count == 1) return PassOn(queue, buffers);
    Communicator& communicator = *frame.context.communicator;
    const ReduceBuffer& first = buffers[0];
    if (opcode_ == kCollectivePermute) {
      return communicator.Permute(queue, pairs_, first.input, first.output);
    }
    const ReplicaGroup group = groups_.empty()
                                   ? ReplicaGroup(all_ranks_).first(frame.context.replica_count)
                                   : groups_[group_of_[frame.context.replica]];
    switch (opcode_) {
      case kAllReduce:
        return communicator.AllReduce(queue, group, reduction_, buffers);
      case kReduceScatter:
        return communicator.ReduceScatter(queue, group, reduction_, first);
      case kAllGather:
        return communicator.AllGather(queue, group, first.input, first.output);
      default:
        return communicator.AllToAll(queue, group, first.input, first.output);
    }
  }

 private:
  hlo::Opcode opcode_;
  Reduction reduction_ = Reduction::kSum;
  std::vector<plan::Slice> inputs_, outputs_;
  std::vector<std::vector<int>> groups_;
  std::vector<size_t> group_of_;  // By rank.
  // For an all-reduce without groups, which takes as many of these as the execution has.
  std::vector<int> all_ranks_;
  std::vector<std::pair<int, int>> pairs_;
  mutable std::vector<std::vector<ReduceBuffer>> buffers_;
};

}  // namespace

StepPtr MakeCollectiveStep(const hlo::Instruction& collective, const plan::Plan& plan,
                           const CompileTarget& target, int max_replicas) {
  return std::make_unique<CollectiveStep>(collective, plan, target, max_replicas);
}

}  // namespace chorus::compile
