#include <caf/actor_system_config.hpp>

#include "chorus/actors/runtime.h"
#include "chorus/actors/support/settings.h"
#include "chorus/messages/protocol.h"
#include "chorus/messages/wire_types.h"

namespace chorus {

void Configure(caf::actor_system_config& config) {
  // Types are known by name, so they take none of the application's type ids. Local ones are
  // listed because CAF names a published actor's whole interface.
#define CHORUS_REGISTER(T) config.add_message_type<T>("chorus::" #T);
  CHORUS_FOR_EACH_WIRE_MESSAGE(CHORUS_REGISTER);
  CHORUS_FOR_EACH_OTHER_MESSAGE(CHORUS_REGISTER);
#undef CHORUS_REGISTER
  DeclareSettings(config);
  TuneScheduler(config);
}

}  // namespace chorus
