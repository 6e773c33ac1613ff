#include "chorus/actors/support/settings.h"

#include <algorithm>
#include <caf/actor_system_config.hpp>
#include <caf/thread_hook.hpp>
#include <climits>

#include "chorus/actors/support/caf_internals.h"
#include "chorus/actors/support/scheduler.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

struct Count {
  const char* name;
  const char* help;
  int64_t RuntimeOptions::* field;
};

constexpr Count kCounts[] = {
    {"memory-limit", "bytes of device memory for each replica", &RuntimeOptions::memory_limit},
    {"unified-memory-limit", "bytes of unified memory for each replica",
     &RuntimeOptions::unified_memory_limit},
    {"pinned-memory-limit", "bytes of pinned memory for each replica",
     &RuntimeOptions::pinned_memory_limit},
    {"staging-bytes", "pinned staging memory for each replica", &RuntimeOptions::staging_bytes},
    {"feed-items", "items that a feed holds", &RuntimeOptions::feed_items},
    {"feed-bytes", "bytes that a feed holds", &RuntimeOptions::feed_bytes},
    {"pace-after-requests", "unfinished requests after which acceptance waits",
     &RuntimeOptions::pace_after_requests},
    {"max-unfinished-requests", "unfinished requests after which more are refused",
     &RuntimeOptions::max_unfinished_requests},
};

template <class T>
void Declare(caf::actor_system_config& config, const std::string& name, const std::string& help) {
  CustomOptions(config).add<T>("chorus", name, help);
}

template <class T>
T Read(const caf::actor_system_config& config, const std::string& name, T otherwise) {
  const auto value = caf::get_if<T>(&config.content, "chorus." + name);
  return value ? *value : otherwise;
}

int ReadInt(const caf::actor_system_config& config, const std::string& name, int otherwise) {
  return static_cast<int>(
      std::clamp<int64_t>(Read<int64_t>(config, name, otherwise), INT_MIN, INT_MAX));
}

absl::Duration ReadDuration(const caf::actor_system_config& config, const std::string& name,
                            absl::Duration otherwise) {
  return absl::FromChrono(Read<caf::timespan>(config, name, absl::ToChronoNanoseconds(otherwise)));
}

template <class T>
void SetDefault(caf::actor_system_config& config, const std::string& key, T value) {
  if (!caf::get_if<T>(&config.content, key)) config.set(key, value);
}

struct SchedulerFactory {
  caf::actor_system::module* operator()(caf::actor_system& system) const {
    return MakeScheduler(system, nullptr);
  }
};

// The application may choose its scheduler after Configure(), as in a file or on its command line.
// A hook's init() comes after all that, and before the system makes its modules.
class SchedulerChoice final : public caf::thread_hook {
 public:
  void init(caf::actor_system& system) override {
    // The system was given a mutable configuration, which may have moved since Configure().
    auto& config = const_cast<caf::actor_system_config&>(system.config());
    auto& factories = config.module_factories;
    std::erase_if(factories, [](const auto& factory) {
      return factory.template target<SchedulerFactory>() != nullptr;
    });
    const caf::atom_value stealing = caf::atom("stealing");
    if (caf::get_or(config, "scheduler.policy", stealing) == stealing &&
        !caf::get_or(config, "scheduler.enable-profiling", false)) {
      // A scheduler that the application loads comes later, and so replaces this one.
      factories.insert(factories.begin(), SchedulerFactory());
    }
  }
  void thread_started() override {}
  void thread_terminates() override {}
};

// By default CAF's idle workers poll, which takes cores from kernels, and nap in a way that no
// message interrupts. With these they sleep until they are woken.
void StopPolling(caf::actor_system_config& config) {
  SetDefault<int64_t>(config, "work-stealing.aggressive-poll-attempts", 1);
  SetDefault<int64_t>(config, "work-stealing.moderate-poll-attempts", 0);
}

}  // namespace

void DeclareSettings(caf::actor_system_config& config) {
  Declare<std::string>(config, "platform", "host, cuda or auto");
  Declare<int64_t>(config, "replicas", "how many replicas to run");
  Declare<std::string>(config, "memory", "where values go by default: device or unified");
  Declare<caf::timespan>(config, "reclaim-timeout", "how long a request may wait for memory");
  Declare<bool>(config, "force-staging", "stage transfers even on host devices");
  Declare<int64_t>(config, "host-threads", "threads to divide among the host's replicas");
  Declare<std::vector<std::string>>(config, "workers", "HOST:PORT of each worker");
  Declare<std::string>(config, "tls-certificate", "the PEM certificate to show to workers");
  Declare<std::string>(config, "tls-key", "the PEM key of that certificate");
  Declare<std::string>(config, "tls-authority", "the PEM certificate that signed the workers'");
  Declare<bool>(config, "trusted-network", "with TLS, let collectives travel in clear");
  Declare<caf::timespan>(config, "silence-limit", "how long a worker may be silent");
  for (const Count& count : kCounts) Declare<int64_t>(config, count.name, count.help);
}

absl::Status ApplySettings(const caf::actor_system_config& config, RuntimeOptions& options) {
  options.platform = Read(config, "platform", options.platform);
  options.replicas = ReadInt(config, "replicas", options.replicas);
  options.reclaim_timeout = ReadDuration(config, "reclaim-timeout", options.reclaim_timeout);
  options.force_staging = Read(config, "force-staging", options.force_staging);
  options.host_threads = ReadInt(config, "host-threads", options.host_threads);
  options.workers = Read(config, "workers", options.workers);
  options.tls = {Read(config, "tls-certificate", options.tls.certificate),
                 Read(config, "tls-key", options.tls.key),
                 Read(config, "tls-authority", options.tls.authority)};
  options.trusted_network = Read(config, "trusted-network", options.trusted_network);
  options.silence_limit = ReadDuration(config, "silence-limit", options.silence_limit);
  for (const Count& count : kCounts)
    options.*count.field = Read(config, count.name, options.*count.field);
  const std::string memory = Read(config, "memory", std::string());
  if (memory == "device" || memory == "unified") {
    options.memory = memory == "device" ? MemoryKind::kDevice : MemoryKind::kUnified;
  } else if (!memory.empty()) {
    return InvalidArgument("chorus.memory is '", memory, "', but must be device or unified");
  }
  return absl::OkStatus();
}

void TuneScheduler(caf::actor_system_config& config) {
  StopPolling(config);
  config.add_thread_hook<SchedulerChoice>();
}

absl::StatusOr<std::unique_ptr<caf::actor_system>> StartActorSystem(
    caf::actor_system_config& config) {
  StopPolling(config);
  absl::Status failure;
  config.module_factories.emplace_back(
      [&failure](caf::actor_system& system) { return MakeScheduler(system, &failure); });
  auto system = std::make_unique<caf::actor_system>(config);
  config.module_factories.pop_back();
  CHORUS_RETURN_IF_ERROR(failure);
  return system;
}

}  // namespace chorus
