// Starts a runtime's devices on workers.

#include "chorus/actors/cluster/remote_devices.h"
#include "chorus/actors/device/local_devices.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace cluster {
namespace {

absl::StatusOr<std::vector<RemoteWorker>> Plan(const RuntimeOptions& options) {
  const int count = std::min<int>(std::ssize(options.workers), options.replicas);
  std::vector<RemoteWorker> workers;
  for (const std::string& text : options.workers) {
    CHORUS_ASSIGN_OR_RETURN(const Address address, Address::Parse(text));
    const Limits limits = {options.memory_limit,        options.unified_memory_limit,
                           options.pinned_memory_limit, options.staging_bytes,
                           options.force_staging,       options.feed_items,
                           options.feed_bytes,          options.host_threads};
    workers.push_back({address.ToString(),
                       {static_cast<int>(workers.size()), count, options.replicas, 0, address.host,
                        options.platform, options.memory, limits, options.trusted_network}});
  }
  workers.resize(count);
  for (RemoteWorker& worker : workers) {
    for (int replica = 0; replica < options.replicas; ++replica)
      worker.hello.replicas_on_host += workers[replica % count].hello.host == worker.hello.host;
  }
  return workers;
}

absl::Status AwaitWelcome(RemoteWorker& worker) {
  absl::StatusOr<Packet> first;
  std::atomic<bool> read = false;
  worker.call->Read([&](absl::StatusOr<Packet> packet) {
    first = std::move(packet);
    read = true;
    Wake(&read);
  });
  WaitUntil(&read, [&] { return read.load(); });
  if (absl::IsUnavailable(first.status()))
    return Unavailable("cannot connect, or the two sides' TLS does not match: ",
                       first.status().message());
  CHORUS_RETURN_IF_ERROR(first.status());
  std::vector<std::byte> bytes;
  for (const HostBuffer& part : *first)
    bytes.insert(bytes.end(), part.data(), part.data() + part.size());
  CHORUS_ASSIGN_OR_RETURN(worker.welcome,
                          Decode<Welcome>({HostBuffer::Borrow(bytes.data(), std::ssize(bytes))}));
  const Hello& hello = worker.hello;
  if (std::ssize(worker.welcome.devices) ==
      ReplicaShare{hello.worker, hello.workers}.CountOf(hello.replicas))
    return absl::OkStatus();
  return Unavailable("it has opened the wrong number of devices");
}

struct GrpcCluster final : Cluster {
  absl::StatusOr<Deployment> Connect(caf::actor_system& system, const RuntimeOptions& options,
                                     ThreadGroup& threads) override {
    CHORUS_ASSIGN_OR_RETURN(const Dialer dialer, MakeDialer(options));
    return ConnectWith(dialer, system, options, threads);
  }
};

}  // namespace

absl::StatusOr<Deployment> ConnectWith(const Dialer& dialer, caf::actor_system& system,
                                       const RuntimeOptions& options, ThreadGroup& threads) {
  CHORUS_ASSIGN_OR_RETURN(std::vector<RemoteWorker> workers, Plan(options));
  for (RemoteWorker& worker : workers) worker.call = dialer(worker.address, worker.hello);
  absl::Status status;
  for (RemoteWorker& worker : workers) {
    if (status.ok()) status = WithContext(AwaitWelcome(worker), "worker ", worker.address);
  }
  if (status.ok()) return SpawnRemoteDevices(system, workers, dialer, threads);
  for (const RemoteWorker& worker : workers) worker.call->Close(status);
  return status;
}

}  // namespace cluster

std::shared_ptr<Cluster> MakeCluster() { return std::make_shared<cluster::GrpcCluster>(); }

}  // namespace chorus
