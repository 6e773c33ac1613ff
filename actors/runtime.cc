#include "chorus/actors/runtime.h"

#include <caf/send.hpp>

#include "chorus/actors/service/service_actor.h"
#include "chorus/actors/support/runtime_state.h"
#include "chorus/actors/support/settings.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::StatusOr<std::unique_ptr<Runtime>> StartIn(std::shared_ptr<detail::RuntimeState> state,
                                                 RuntimeOptions options, Substitutes substitutes) {
  CHORUS_RETURN_IF_ERROR(ApplySettings(state->system->config(), options));
  if (!options.workers.empty()) {
    if (options.cluster == nullptr)
      return InvalidArgument("workers need RuntimeOptions::cluster; set it to MakeCluster()");
    CHORUS_RETURN_IF_ERROR(options.cluster->Start(options, *state));
    return std::make_unique<Runtime>(std::move(state));
  }
  CHORUS_ASSIGN_OR_RETURN(std::shared_ptr<Fleet> fleet,
                          Fleet::Create(std::move(options), std::move(substitutes)));
  state->endpoints = SpawnService(*state->system, fleet);
  state->stop = [fleet] { fleet->Stop(); };
  return std::make_unique<Runtime>(std::move(state));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Runtime>> StartWith(caf::actor_system& system,
                                                   RuntimeOptions options,
                                                   Substitutes substitutes) {
  auto state = std::make_shared<detail::RuntimeState>();
  state->system = &system;
  return StartIn(std::move(state), std::move(options), std::move(substitutes));
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(caf::actor_system& system,
                                                        RuntimeOptions options) {
  return StartWith(system, std::move(options), {});
}

absl::StatusOr<std::unique_ptr<Runtime>> Runtime::Start(RuntimeOptions options) {
  auto state = std::make_shared<detail::RuntimeState>();
  state->own_config = std::make_unique<caf::actor_system_config>();
  TuneScheduler(*state->own_config);
  state->own_system = std::make_unique<caf::actor_system>(*state->own_config);
  state->system = state->own_system.get();
  return StartIn(std::move(state), std::move(options), {});
}

Runtime::~Runtime() {
  caf::anon_send_exit(state_->endpoints.service, caf::exit_reason::user_shutdown);
  std::exchange(state_->stop, nullptr)();
}

int Runtime::replica_count() const { return static_cast<int>(state_->endpoints.infeeds.size()); }

const Endpoints& Runtime::endpoints() const { return state_->endpoints; }

caf::actor_system& Runtime::system() const { return *state_->system; }

}  // namespace chorus
