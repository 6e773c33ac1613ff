#include "chorus/actors/cluster/cluster.h"

#include "chorus/actors/cluster/remote_devices.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

class NetworkCluster final : public Cluster {
  absl::StatusOr<Connections> Connect(caf::actor_system& system, const RuntimeOptions& options,
                                      const std::shared_ptr<ThreadGroup>& threads) override {
    CHORUS_ASSIGN_OR_RETURN(const auto dialer, cluster::Dialer::Create(options));
    const auto workers = dialer->DialAll();
    absl::StatusOr<Deployment> deployment =
        workers.ok()
            ? cluster::SpawnRemoteDevices(system, options.replicas, dialer, *workers, *threads)
            : workers.status();
    if (deployment.ok()) return Connections{*std::move(deployment), [dialer] { dialer->Stop(); }};
    dialer->Stop();
    return deployment.status();
  }
};

}  // namespace

std::shared_ptr<Cluster> MakeCluster() { return std::make_shared<NetworkCluster>(); }

}  // namespace chorus
