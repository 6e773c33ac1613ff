#pragma once

#include <absl/status/status.h>

#include "chorus/actors/runtime.h"

namespace chorus {

/// Overrides `options` with the [chorus] group of `config`.
absl::Status ApplySettings(const caf::actor_system_config& config, RuntimeOptions& options);

/// The parts of Configure().
void DeclareSettings(caf::actor_system_config& config);
void TuneScheduler(caf::actor_system_config& config);

}  // namespace chorus
