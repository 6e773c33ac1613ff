#pragma once

// What Chorus needs of CAF that nothing public gives. caf_internals.cc says why, and also defines
// RuntimeActor, Deliver and TakeReply.

#include <caf/fwd.hpp>

#include "chorus/runtime/device/ids.h"

namespace chorus {

/// The options that `config` parses and lists, beyond CAF's own.
caf::config_option_set& CustomOptions(caf::actor_system_config& config);

/// An id that no actor of `system` has or will have.
ClientId NewClientId(caf::actor_system& system);

/// Tells `system` not to wait for a detached actor whose thread could not be made.
void ForgetDetachedThread(caf::actor_system& system);

}  // namespace chorus
