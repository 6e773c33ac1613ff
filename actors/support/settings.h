#pragma once

#include <absl/status/statusor.h>

#include <memory>

#include "chorus/actors/runtime.h"

namespace chorus {

/// Overrides `options` with the [chorus] group of `config`.
absl::Status ApplySettings(const caf::actor_system_config& config, RuntimeOptions& options);

/// The parts of Configure().
void DeclareSettings(caf::actor_system_config& config);
void TuneScheduler(caf::actor_system_config& config);

/// An actor system on Chorus's scheduler, or ResourceExhausted if its threads cannot be started.
/// `config` must outlive it, and load no module that starts threads of its own.
absl::StatusOr<std::unique_ptr<caf::actor_system>> StartActorSystem(
    caf::actor_system_config& config);

}  // namespace chorus
