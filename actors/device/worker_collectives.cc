#include "chorus/actors/device/worker_collectives.h"

#include "chorus/runtime/collective/gloo/gloo_collectives.h"
#include "chorus/runtime/cuda/nccl_fabric.h"

namespace chorus {

void ConnectPeers(WorkerRole& role, const PeerOptions& options,
                  const std::function<void(const std::string&)>& warn,
                  std::shared_ptr<Peers>& peers) {
  role.extend_collectives = [=, share = role.share, &peers](
                                const auto& executors,
                                auto local) -> absl::StatusOr<std::shared_ptr<Collectives>> {
    std::vector<GlooCollectives::Member> members;
    for (const std::shared_ptr<Executor>& executor : executors) {
      const int replica = share.ReplicaAt(executor->info().index);
      members.push_back({replica, executor});
      if (executor->info().platform != "cuda") continue;
      const auto fall_back = [=](const absl::Status& cause) {
        warn(Cat("collectives of replica ", replica,
                 " go through the host instead of NCCL: ", cause.message()));
      };
      auto fabric = options.host.empty()
                        ? FailedPrecondition("it has no TLS, and the network is not trusted")
                        : MakeNcclFabric(*executor, fall_back);
      fabric.ok() ? void(members.back().fabric = *std::move(fabric)) : fall_back(fabric.status());
    }
    CHORUS_ASSIGN_OR_RETURN(const auto mesh, GlooCollectives::Create(options, members, local));
    peers = mesh;
    return mesh;
  };
}

}  // namespace chorus
