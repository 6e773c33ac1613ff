#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/compile/passes/patterns.h"
#include "chorus/runtime/compile/steps/steps.h"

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

class CollectiveStep final : public Step {
 public:
  CollectiveStep(const hlo::Instruction& collective, const plan::Plan& plan,
                 const CompileTarget& target)
      : Step("collective", collective.name()),
        opcode_(collective.opcode()),
        inputs_(OperandSlices(collective, plan)),
        outputs_(plan.slices(collective).begin(), plan.slices(collective).end()),
        group_of_(target.replica_count) {
    if (!collective.callees().empty()) reduction_ = ReductionOf(*collective.callee());
    const hlo::Collective& attributes = collective.attributes().collective;
    for (const hlo::Dims& group : attributes.replica_groups) {
      for (int64_t replica : group) group_of_[replica] = groups_.size();
      groups_.emplace_back(group.begin(), group.end());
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
    Communicator& communicator = *frame.context.communicator;
    CommandQueue& queue = *frame.context.queue;
    const ReduceBuffer& first = buffers[0];
    if (opcode_ == kCollectivePermute) {
      return communicator.Permute(queue, pairs_, first.input, first.output);
    }
    const ReplicaGroup group = groups_[group_of_[frame.context.replica]];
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
  std::vector<size_t> group_of_;  // By replica.
  std::vector<std::pair<int, int>> pairs_;
  mutable std::vector<std::vector<ReduceBuffer>> buffers_;
};

}  // namespace

StepPtr MakeCollectiveStep(const hlo::Instruction& collective, const plan::Plan& plan,
                           const CompileTarget& target) {
  return std::make_unique<CollectiveStep>(collective, plan, target);
}

}  // namespace chorus::compile
