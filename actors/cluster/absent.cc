// What a build without the network's libraries has in place of workers.

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/support/start.h"

namespace chorus {
namespace {

constexpr char kReason[] = "this build has no workers, for want of " CHORUS_LACKS;

struct NoCluster final : Cluster {
  absl::StatusOr<Deployment> Connect(caf::actor_system&, const RuntimeOptions&,
                                     ThreadGroup&) override {
    return absl::UnimplementedError(kReason);
  }
};

}  // namespace

std::shared_ptr<Cluster> MakeCluster() { return std::make_shared<NoCluster>(); }

absl::StatusOr<std::unique_ptr<WorkerServer>> WorkerServer::Start(WorkerOptions /*options*/) {
  return absl::UnimplementedError(kReason);
}

}  // namespace chorus
