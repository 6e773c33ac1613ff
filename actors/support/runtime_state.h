#pragma once

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <functional>
#include <memory>

#include "chorus/actors/future.h"
#include "chorus/messages/protocol.h"

namespace chorus::detail {

/// Shared by a runtime and its clients, so that an actor system of its own outlives them all.
struct RuntimeState {
  /// A forked child leaves all of this alone, even when it destroys the runtime.
  ForkMark mark;
  std::unique_ptr<caf::actor_system_config> own_config;
  std::unique_ptr<caf::actor_system> own_system;
  caf::actor_system* system = nullptr;
  Endpoints endpoints;
  /// Joins the threads. It must not wait for an actor, which may need the calling thread.
  std::function<void()> stop;
};

}  // namespace chorus::detail
