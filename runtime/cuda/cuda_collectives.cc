#include "chorus/runtime/cuda/cuda_collectives.h"

#include <map>
#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/collective_member.h"
#include "chorus/runtime/cuda/cuda_queue.h"

namespace chorus::cuda {
namespace {

/// By ExecutorInfo::index.
using Members = std::vector<std::unique_ptr<CollectiveMember>>;

/// Hands each call to the member of the rank's executor.
class CudaCommunicator final : public CallCommunicator {
 public:
  CudaCommunicator(int rank, const Members& members, Rendezvous& rendezvous)
      : CallCommunicator(rank, rendezvous.participants()),
        member_(*members[participants()[rank].executor]),
        rendezvous_(rendezvous) {}

  void Join(const Cancellation& cancellation) {
    cancellation_ = &cancellation;
    rendezvous_.Join(rank(), cancellation);
  }
  void Leave(bool succeeded) {
    if (queue_ != nullptr) std::exchange(queue_, nullptr)->set_in_job(false);
    rendezvous_.Leave(rank(), succeeded);
  }

 private:
  absl::Status Run(const CollectiveCall& call) override {
    for (const ReduceBuffer& buffer : call.buffers) {
      CHORUS_RETURN_IF_ERROR(ReduceKernels::Check(buffer.type, call.reduction));
    }
    queue_ = static_cast<CudaQueue*>(call.queue);
    queue_->set_in_job(true);
    return member_.Run(call, {rendezvous_, rank(), *cancellation_});
  }

  CollectiveMember& member_;
  Rendezvous& rendezvous_;
  const Cancellation* cancellation_ = nullptr;
  /// Set once the member has made a call.
  CudaQueue* queue_ = nullptr;
};

class CudaSession final : public CollectiveSession {
 public:
  CudaSession(std::shared_ptr<const Members> members, std::vector<Participant> participants)
      : members_(std::move(members)), rendezvous_(std::move(participants)) {
    communicators_.reserve(rendezvous_.participants().size());
    for (int rank = 0; rank < std::ssize(rendezvous_.participants()); ++rank) {
      communicators_.emplace_back(rank, *members_, rendezvous_);
    }
  }

  Communicator& Join(int rank, const Cancellation& cancellation) override {
    communicators_[rank].Join(cancellation);
    return communicators_[rank];
  }
  void Leave(int rank, bool succeeded) override { communicators_[rank].Leave(succeeded); }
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

  std::unique_ptr<CollectiveSession> Begin(uint64_t /*launch*/,
                                           std::vector<Participant> participants) override {
    return std::make_unique<CudaSession>(members_, std::move(participants));
  }

 private:
  const std::shared_ptr<const Members> members_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Collectives>> MakeCudaCollectives(
    const std::vector<std::shared_ptr<Executor>>& executors) {
  std::map<const Gpu*, std::shared_ptr<const ReduceKernels>> kernels;
  Members members;
  for (int index = 0; index < std::ssize(executors); ++index) {
    const std::shared_ptr<Gpu>& gpu = GpuOf(*executors[index]);
    std::shared_ptr<const ReduceKernels>& loaded = kernels[gpu.get()];
    if (loaded == nullptr) {
      CHORUS_ASSIGN_OR_RETURN(loaded, ReduceKernels::Load(gpu));
    }
    CHORUS_ASSIGN_OR_RETURN(members.emplace_back(),
                            CollectiveMember::Create(index, executors, loaded));
  }
  return std::make_shared<CudaCollectives>(std::move(members));
}

}  // namespace chorus::cuda
