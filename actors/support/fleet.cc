#include "chorus/actors/support/fleet.h"

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/host/host_platform.h"
#include "chorus/runtime/host/machine.h"

namespace chorus {
namespace {

absl::StatusOr<std::shared_ptr<Platform>> ChoosePlatform(const RuntimeOptions& options) {
  if (options.platform == "cuda" || options.platform == "auto") {
    std::shared_ptr<Platform> cuda = MakeCudaPlatform();
    if (options.platform == "cuda" || cuda->Devices().ok()) return cuda;
  } else if (options.platform != "host") {
    return InvalidArgument("there is no platform '", options.platform, "'; use host, cuda or auto");
  }
  return MakeHostPlatform(options.host_threads);
}

ReplicaSettings SettingsFor(const RuntimeOptions& options, const ExecutorInfo& device,
                            int64_t host_share) {
  const auto chosen = [](int64_t limit, int64_t otherwise) {
    return limit > 0 ? limit : otherwise;
  };
  return {.default_memory = options.memory,
          .limits = {chosen(options.memory_limit, device.memory_bytes),
                     chosen(options.pinned_memory_limit, host_share / 2),
                     chosen(options.unified_memory_limit,
                            host_share + (device.host_addressable ? 0 : device.memory_bytes))},
          .staging_bytes = options.staging_bytes,
          .force_staging = options.force_staging,
          .feed_items = options.feed_items,
          .feed_bytes = options.feed_bytes};
}

}  // namespace

absl::Status Validate(const RuntimeOptions& options) {
  const struct {
    const char* name;
    int64_t value;
    int64_t least;
    int64_t most = Shape::kMaxBytes;
  } ranges[] = {
      {"replicas", options.replicas, 1, 1024},
      {"memory_limit", options.memory_limit, 0},
      {"unified_memory_limit", options.unified_memory_limit, 0},
      {"pinned_memory_limit", options.pinned_memory_limit, 0},
      {"staging_bytes", options.staging_bytes, 1024},
      {"feed_items", options.feed_items, 1, 1 << 20},
      {"feed_bytes", options.feed_bytes, 1},
      {"pace_after_requests", options.pace_after_requests, 0},
      {"max_unfinished_requests", options.max_unfinished_requests, 1},
      {"host_threads", options.host_threads, 0, 4096},
  };
  for (const auto& [name, value, least, most] : ranges) {
    if (value < least || value > most)
      return InvalidArgument(name, " is ", value, ", but must be from ", least, " to ", most);
  }
  if (options.memory != MemoryKind::kDevice && options.memory != MemoryKind::kUnified) {
    return InvalidArgument("the default memory must be device or unified");
  }
  for (const auto& [name, kernel] : options.kernels) {
    if (!kernel) return InvalidArgument("kernel '", name, "' is empty");
  }
  return absl::OkStatus();
}

uint64_t NextFirstId() {
  static std::atomic<uint64_t> runtimes = 0;
  return (runtimes++ << 48) + 1;
}

absl::StatusOr<std::shared_ptr<Fleet>> Fleet::Create(RuntimeOptions options,
                                                     Substitutes substitutes) {
  CHORUS_RETURN_IF_ERROR(Validate(options));
  if (substitutes.platform == nullptr) {
    CHORUS_ASSIGN_OR_RETURN(substitutes.platform, ChoosePlatform(options));
  }
  CHORUS_ASSIGN_OR_RETURN(const auto executors,
                          substitutes.platform->CreateExecutors(options.replicas));
  auto fleet = std::make_shared<Fleet>();
  CHORUS_ASSIGN_OR_RETURN(fleet->collectives, substitutes.platform->CreateCollectives(executors));
  fleet->numbering = substitutes.numbering;
  if (fleet->numbering.total == 0) fleet->numbering.total = options.replicas;
  const int64_t host_share = UsableMemoryBytes() / options.replicas;
  for (const std::shared_ptr<Executor>& executor : executors) {
    const ExecutorInfo& device = executor->info();
    if (options.memory == MemoryKind::kUnified && !device.unified_memory) {
      return Unimplemented(device.platform, " device ", device.ordinal, " has no unified memory");
    }
    ReplicaSettings settings = SettingsFor(options, device, host_share);
    settings.number = fleet->numbering.NumberOf(fleet->size());
    fleet->replicas.push_back(std::make_unique<Replica>(fleet->size(), executor, settings,
                                                        substitutes.workers, fleet->tracer));
  }
  fleet->loader = substitutes.workers("loader");
  fleet->first_id = NextFirstId();
  fleet->options = std::move(options);
  return fleet;
}

absl::Status Fleet::CheckReplica(int replica) const {
  if (replica >= 0 && replica < size()) return absl::OkStatus();
  return InvalidArgument("there is no replica ", replica, "; the runtime has ", size());
}

void Fleet::Stop() {
  stopping = true;
  for (const std::unique_ptr<Replica>& replica : replicas) replica->Interrupt();
  for (const std::unique_ptr<Replica>& replica : replicas) replica->Stop();
  loader->Stop();
}

}  // namespace chorus
