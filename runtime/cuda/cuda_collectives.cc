#include "chorus/runtime/cuda/cuda_collectives.h"

#include <map>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/collective_member.h"
#include "chorus/runtime/cuda/cuda_executor.h"

namespace chorus::cuda {
namespace {

using Members = std::vector<std::unique_ptr<CollectiveMember>>;

/// Hands each call to the replica's member.
class CudaCommunicator final : public CallCommunicator {
 public:
  CudaCommunicator(int replica, const Members& members, Rendezvous& rendezvous,
                   const Cancellation& cancellation)
      : CallCommunicator(replica, static_cast<int>(members.size())),
        members_(members),
        rendezvous_(rendezvous),
        cancellation_(cancellation) {}

 private:
  absl::Status Run(const CollectiveCall& call) override {
    for (const ReduceBuffer& buffer : call.buffers) {
      CHORUS_RETURN_IF_ERROR(ReduceKernels::Check(buffer.type, call.reduction));
    }
    return members_[replica()]->Run(call, rendezvous_, cancellation_);
  }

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
