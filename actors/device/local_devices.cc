#include "chorus/actors/device/local_devices.h"

#include "chorus/actors/device/device_actor.h"
#include "chorus/actors/device/loader.h"
#include "chorus/actors/feeds/feed_actor.h"
#include "chorus/actors/feeds/infeed.h"
#include "chorus/actors/feeds/outfeed.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/host/host_platform.h"
#include "chorus/runtime/host/machine.h"

namespace chorus {
namespace {

absl::StatusOr<std::unique_ptr<Platform>> ChoosePlatform(const RuntimeOptions& options,
                                                         const ThreadGroup& threads) {
  if (options.platform == "cuda" || options.platform == "auto") {
    std::unique_ptr<Platform> cuda = MakeCudaPlatform(threads.factory());
    if (options.platform == "cuda" || cuda->Devices().ok()) return cuda;
  } else if (options.platform != "host") {
    return InvalidArgument("there is no platform '", options.platform, "'; use host, cuda or auto");
  }
  return MakeHostPlatform(options.host_threads);
}

DeviceFacts FactsOf(const ExecutorInfo& device, const RuntimeOptions& options, int64_t host_share) {
  const auto chosen = [](int64_t limit, int64_t otherwise) {
    return limit > 0 ? limit : otherwise;
  };
  return {.name = Cat(device.platform, ":", device.ordinal),
          .unified_memory = device.unified_memory,
          .limits = {chosen(options.memory_limit, device.memory_bytes),
                     chosen(options.pinned_memory_limit, host_share / 2),
                     // Much more unified memory than a card has free can hang it.
                     chosen(options.unified_memory_limit,
                            device.host_addressable ? host_share : device.memory_bytes)}};
}

}  // namespace

absl::StatusOr<Deployment> OpenDevices(caf::actor_system& system, const RuntimeOptions& options,
                                       const std::shared_ptr<ThreadGroup>& threads,
                                       const std::optional<WorkerRole>& worker) {
  const ReplicaShare share = worker ? worker->share : ReplicaShare();
  const int count = share.CountOf(options.replicas);
  CHORUS_ASSIGN_OR_RETURN(const std::unique_ptr<Platform> platform,
                          ChoosePlatform(options, *threads));
  CHORUS_ASSIGN_OR_RETURN(const auto executors, platform->CreateExecutors(count));
  for (const std::shared_ptr<Executor>& executor : executors) {
    const ExecutorInfo& device = executor->info();
    if (options.memory == MemoryKind::kUnified && !device.unified_memory)
      return Unimplemented(device.platform, " device ", device.ordinal, " has no unified memory");
  }
  CHORUS_ASSIGN_OR_RETURN(std::shared_ptr<Collectives> collectives,
                          platform->CreateCollectives(executors));
  if (worker && worker->extend_collectives) {
    CHORUS_ASSIGN_OR_RETURN(collectives,
                            worker->extend_collectives(executors, std::move(collectives)));
  }
  auto participants = std::make_shared<std::vector<Participant>>();
  for (int replica = 0; replica < options.replicas; ++replica)
    participants->push_back({replica, share.Has(replica) ? share.IndexOf(replica) : -1});

  const auto tracer = std::make_shared<Tracer>();
  const int64_t host_share = UsableMemoryBytes() / count;
  Deployment deployment;
  LoaderConfig loader = {options.compiler, options.kernels,   {}, executors, threads,
                         tracer,           share.ReplicaAt(0)};
  for (const std::shared_ptr<Executor>& executor : executors) {
    const ExecutorInfo& info = executor->info();
    const int replica = share.ReplicaAt(info.index);
    ReplicaActors& actors = deployment.replicas.emplace_back();
    actors.info.facts = FactsOf(info, options, host_share);
    actors.info.budgets = MakeBudgets(actors.info.facts.limits);
    const auto channels =
        std::make_shared<FeedChannels>(options.feed_items, options.feed_bytes,
                                       actors.info.budgets[static_cast<int>(options.memory)]);
    actors.device = SpawnDevice(system, {.settings = {replica, options.memory, actors.info.budgets,
                                                      options.staging_bytes, options.force_staging},
                                         .executor = executor,
                                         .feeds = channels,
                                         .remote_tracker = worker.has_value(),
                                         .participants = participants,
                                         .collectives = collectives,
                                         .tracer = tracer,
                                         .threads = threads});
    const bool direct = info.host_addressable && !options.force_staging;
    actors.infeed = SpawnFeed(system, {FeedKind::kInfeed, replica, tracer},
                              std::make_shared<Infeed>(replica, channels, actors.device, direct));
    actors.outfeed = SpawnFeed(system, {FeedKind::kOutfeed, replica, tracer},
                               std::make_shared<Outfeed>(replica, channels, actors.device));
    loader.devices.push_back(actors.device);
  }
  deployment.loaders = {SpawnLoader(system, std::move(loader))};
  return deployment;
}

}  // namespace chorus
