#include "chorus/runtime/cuda/cuda_collectives.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/collective_member.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {
namespace {

using Members = std::vector<std::unique_ptr<CollectiveMember>>;

/// Checks each call, and hands it to the replica's member.
class CudaCommunicator final : public Communicator {
 public:
  CudaCommunicator(int replica, const Members& members, Rendezvous& rendezvous,
                   const Cancellation& cancellation)
      : replica_(replica),
        members_(members),
        rendezvous_(rendezvous),
        cancellation_(cancellation) {}

  absl::Status AllReduce(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                         std::span<const ReduceBuffer> buffers) override {
    return Run({CollectiveCall::kAllReduce, &queue, group, buffers, reduction});
  }

  absl::Status ReduceScatter(CommandQueue& queue, ReplicaGroup group, Reduction reduction,
                             const ReduceBuffer& buffer) override {
    return Run({CollectiveCall::kReduceScatter, &queue, group, {&buffer, 1}, reduction});
  }

  absl::Status AllGather(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                         DeviceMemory output) override {
    const ReduceBuffer bytes = {ElementType::kU8, input, output};
    return Run({CollectiveCall::kAllGather, &queue, group, {&bytes, 1}});
  }

  absl::Status AllToAll(CommandQueue& queue, ReplicaGroup group, DeviceMemory input,
                        DeviceMemory output) override {
    const ReduceBuffer bytes = {ElementType::kU8, input, output};
    return Run({CollectiveCall::kAllToAll, &queue, group, {&bytes, 1}});
  }

  absl::Status Permute(CommandQueue& queue, std::span<const std::pair<int, int>> pairs,
                       DeviceMemory input, DeviceMemory output) override {
    for (const auto& [source, target] : pairs) {
      CHORUS_RETURN_IF_ERROR(CheckReplica(source));
      CHORUS_RETURN_IF_ERROR(CheckReplica(target));
    }
    if (std::ranges::count(pairs, replica_, &std::pair<int, int>::second) == 0) {
      CHORUS_RETURN_IF_ERROR(queue.Fill(output, 0));
    }
    std::vector<int> everyone(members_.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    const ReduceBuffer bytes = {ElementType::kU8, input, output};
    return Run({CollectiveCall::kPermute, &queue, everyone, {&bytes, 1}, Reduction::kSum, pairs});
  }

 private:
  absl::Status CheckReplica(int replica) const {
    if (replica >= 0 && replica < std::ssize(members_)) return absl::OkStatus();
    return InvalidArgument("a collective names replica ", replica, ", but there are ",
                           members_.size());
  }

  absl::Status Run(const CollectiveCall& call) {
    for (const int member : call.group) CHORUS_RETURN_IF_ERROR(CheckReplica(member));
    if (std::ranges::count(call.group, replica_) == 0) {
      return InvalidArgument("replica ", replica_, " is in no group of a collective");
    }
    for (const ReduceBuffer& buffer : call.buffers) {
      CHORUS_RETURN_IF_ERROR(ReduceKernels::Check(buffer.type, call.reduction));
    }
    return members_[replica_]->Run(call, rendezvous_, cancellation_);
  }

  const int replica_;
  const Members& members_;
  Rendezvous& rendezvous_;
  const Cancellation& cancellation_;
};

class CudaSession final : public CollectiveSession {
 public:
  CudaSession(std::shared_ptr<const Members> members, const Cancellation& cancellation)
      : members_(std::move(members)), rendezvous_(std::ssize(*members_), cancellation) {
    communicators_.reserve(members_->size());
    for (int replica = 0; replica < std::ssize(*members_); ++replica) {
      communicators_.emplace_back(replica, *members_, rendezvous_, cancellation);
    }
  }

  Communicator& communicator(int replica) override { return communicators_[replica]; }
  void Leave(int replica) override {
    (*members_)[replica]->EndExecution();
    rendezvous_.Leave(replica);
  }
  std::string DescribeWaits() const override { return rendezvous_.DescribeWaits(); }

 private:
  const std::shared_ptr<const Members> members_;
  Rendezvous rendezvous_;
  std::vector<CudaCommunicator> communicators_;
};

class CudaCollectives final : public Collectives {
 public:
  explicit CudaCollectives(Members members)
      : members_(std::make_shared<const Members>(std::move(members))) {}

  std::unique_ptr<CollectiveSession> Begin(const Cancellation& cancellation) override {
    return std::make_unique<CudaSession>(members_, cancellation);
  }

 private:
  const std::shared_ptr<const Members> members_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Collectives>> MakeCudaCollectives(
    const std::vector<std::shared_ptr<Executor>>& executors) {
  std::map<const Gpu*, std::shared_ptr<const ReduceKernels>> kernels;
  Members members;
  for (int replica = 0; replica < std::ssize(executors); ++replica) {
    const std::shared_ptr<Gpu>& gpu = GpuOf(*executors[replica]);
    std::shared_ptr<const ReduceKernels>& loaded = kernels[gpu.get()];
    if (loaded == nullptr) {
      CHORUS_ASSIGN_OR_RETURN(loaded, ReduceKernels::Load(gpu));
    }
    CHORUS_ASSIGN_OR_RETURN(members.emplace_back(),
                            CollectiveMember::Create(replica, executors, loaded));
  }
  return std::make_shared<CudaCollectives>(std::move(members));
}

}  // namespace chorus::cuda
