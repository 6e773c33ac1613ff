#include "chorus/actors/runtime.h"

#include "chorus/actors/device/local_devices.h"
#include "chorus/actors/service/service_actor.h"
#include "chorus/actors/support/options_check.h"
#include "chorus/actors/support/runtime_state.h"
#include "chorus/actors/support/settings.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

std::shared_ptr<detail::RuntimeState> NewState() {
  return {new detail::RuntimeState, [](detail::RuntimeState* state) {
            if (!state->mark.inherited()) delete state;
          }};
}

absl::StatusOr<std::unique_ptr<Runtime>> StartIn(std::shared_ptr<detail::RuntimeState> state,
                                                 RuntimeOptions options, TaskQueueFactory queues) {
  caf::actor_system& system = *state->system;
  CHORUS_RETURN_IF_ERROR(ApplySettings(system.config(), options));
  CHORUS_RETURN_IF_ERROR(Validate(options));
  const auto threads = std::make_shared<ThreadGroup>(std::move(queues));
  Deployment devices;
  if (options.workers.empty()) {
    CHORUS_ASSIGN_OR_RETURN(devices, OpenDevices(system, options, threads));
  } else if (options.cluster != nullptr) {
    CHORUS_ASSIGN_OR_RETURN(devices, options.cluster->Connect(system, options, *threads));
  } else {
    return InvalidArgument("workers need RuntimeOptions::cluster; set it to MakeCluster()");
  }
  state->endpoints = SpawnService(system, options, std::move(devices));
  state->stop = [threads] { threads->Stop(); };
  return std::make_unique<Runtime>(std::move(state));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> StartWith(caf::actor_system& system,
                                                   RuntimeOptions options,
                                                   TaskQueueFactory queues) {
  auto state = NewState();
  state->system = &system;
  return StartIn(std::move(state), std::move(options), std::move(queues));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(caf::actor_system& system,
                                                        RuntimeOptions options) {
  return StartWith(system, std::move(options), MakeThreadQueue);
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(RuntimeOptions options) {
  auto state = NewState();
  state->own_config = std::make_unique<caf::actor_system_config>();
  CHORUS_ASSIGN_OR_RETURN(state->own_system, StartActorSystem(*state->own_config));
  state->system = state->own_system.get();
  return StartIn(std::move(state), std::move(options), MakeThreadQueue);
}

Runtime::~Runtime() {
  if (state_->mark.inherited()) return;
  Dismiss(state_->endpoints.service);
  std::exchange(state_->stop, nullptr)();
}

int Runtime::replica_count() const { return static_cast<int>(state_->endpoints.infeeds.size()); }

const Endpoints& Runtime::endpoints() const { return state_->endpoints; }

caf::actor_system& Runtime::system() const { return *state_->system; }

}  // namespace chorus
