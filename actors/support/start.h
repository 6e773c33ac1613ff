#pragma once

#include "chorus/actors/runtime.h"
#include "chorus/actors/support/fleet.h"

namespace chorus {

/// Runtime::Start, with substitutes.
absl::StatusOr<std::unique_ptr<Runtime>> StartWith(caf::actor_system& system,
                                                   RuntimeOptions options, Substitutes substitutes);

}  // namespace chorus
