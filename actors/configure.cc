#include <caf/actor_system_config.hpp>

#include "chorus/actors/runtime.h"
#include "chorus/actors/support/settings.h"
#include "chorus/messages/protocol.h"

namespace chorus {

void Configure(caf::actor_system_config& config) {
  // Types are known by name, so they take none of the application's type ids. Local ones are
  // listed because CAF names a published actor's whole interface.
#define CHORUS_REGISTER(T) config.add_message_type<T>("chorus::" #T);
  // clang-format off
  CHORUS_FOR_EACH_WIRE_MESSAGE(CHORUS_REGISTER)
  CHORUS_REGISTER(Subscribe) CHORUS_REGISTER(HandOver) CHORUS_REGISTER(GetEndpoints)
  CHORUS_REGISTER(Endpoints) CHORUS_REGISTER(DownloadInto) CHORUS_REGISTER(ReadBytesInto)
  CHORUS_REGISTER(AllocatePinned) CHORUS_REGISTER(Register) CHORUS_REGISTER(Resolve)
  CHORUS_REGISTER(Lease) CHORUS_REGISTER(RegisterKernel) CHORUS_REGISTER(DequeueInto)
  // clang-format on
#undef CHORUS_REGISTER
                  DeclareSettings(config);
  TuneScheduler(config);
}

}  // namespace chorus
