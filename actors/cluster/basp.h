#pragma once

#include <caf/actor_system.hpp>
#include <caf/io/basp_broker.hpp>
#include <caf/io/middleman.hpp>

namespace chorus::cluster {

/// CAF's broker of all connections. Only for the system's network thread.
inline caf::io::basp_broker& BaspOf(caf::actor_system& system) {
  const caf::actor broker =
      system.middleman().named_broker<caf::io::basp_broker>(caf::atom("BASP"));
  return static_cast<caf::io::basp_broker&>(*caf::actor_cast<caf::abstract_actor*>(broker));
}

}  // namespace chorus::cluster
