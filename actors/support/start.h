#pragma once

#include "chorus/actors/runtime.h"
#include "chorus/actors/support/fleet.h"

namespace chorus {

/// Starts runtimes whose replicas are on workers. It is handed in, so that only the applications
/// that use it link the network's libraries.
class Cluster {
 public:
  virtual ~Cluster() = default;

  /// Sets the endpoints and `stop` of `state`.
  virtual absl::Status Start(const RuntimeOptions& options, detail::RuntimeState& state) = 0;
};

/// Runtime::Start, with substitutes.
absl::StatusOr<std::unique_ptr<Runtime>> StartWith(caf::actor_system& system,
                                                   RuntimeOptions options, Substitutes substitutes);

}  // namespace chorus
