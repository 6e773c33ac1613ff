#include "chorus/actors/device/worker_collectives.h"

#include <algorithm>

#include "chorus/runtime/collective/gloo/gloo_collectives.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/nccl_fabric.h"

namespace chorus {
namespace {

// Uses the platform's own collectives when every participant is in this process.
class WorkerCollectives final : public Collectives {
 public:
  WorkerCollectives(std::shared_ptr<Collectives> local, std::shared_ptr<Collectives> networked)
      : local_(std::move(local)), networked_(std::move(networked)) {}

  std::unique_ptr<CollectiveSession> Begin(uint64_t launch,
                                           std::vector<Participant> participants) override {
    const bool all_here = std::ranges::count(participants, -1, &Participant::executor) == 0;
    return (all_here ? local_ : networked_)->Begin(launch, std::move(participants));
  }

 private:
  const std::shared_ptr<Collectives> local_;
  const std::shared_ptr<Collectives> networked_;
};

GlooCollectives::Member MemberFor(int replica, const std::shared_ptr<Executor>& executor,
                                  const PeerOptions& options) {
  if (executor->info().platform != "cuda") return {replica, executor};
  const auto on_fallback = [warn = options.warn, replica](const absl::Status& cause) {
    warn(Cat("collectives of replica ", replica,
             " go through the host instead of NCCL: ", cause.message()));
  };
  absl::StatusOr<std::unique_ptr<Fabric>> fabric = MakeNcclFabric(*executor, on_fallback);
  if (fabric.ok()) return {replica, executor, *std::move(fabric)};
  on_fallback(fabric.status());
  return {replica, executor};
}

}  // namespace

void ConnectPeers(WorkerRole& role, PeerOptions options, NoticeReceiver& receiver) {
  role.extend_collectives =
      [share = role.share, options = std::move(options), &receiver](
          const std::vector<std::shared_ptr<Executor>>& executors,
          std::shared_ptr<Collectives> local) -> absl::StatusOr<std::shared_ptr<Collectives>> {
    GlooCollectives::Options mesh = {.host = options.host,
                                     .interface = options.interface,
                                     .replica_count = options.replicas,
                                     .notify = options.notify};
    for (const std::shared_ptr<Executor>& executor : executors)
      mesh.members.push_back(MemberFor(share.ReplicaAt(executor->info().index), executor, options));
    CHORUS_ASSIGN_OR_RETURN(const auto networked, GlooCollectives::Create(mesh));
    receiver = [networked](PeerNotice notice) { return networked->Deliver(std::move(notice)); };
    return std::make_shared<WorkerCollectives>(std::move(local), networked);
  };
}

}  // namespace chorus
