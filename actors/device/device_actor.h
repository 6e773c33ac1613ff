#pragma once

#include "chorus/actors/device/config.h"
#include "chorus/actors/device/protocol.h"
#include "chorus/runtime/device/executable.h"

namespace chorus {

/// From a loader. Null forgets the program.
struct Install : InternalMessage {
  ProgramId program;
  std::shared_ptr<const Executable> executable;
};

/// Spawns the actor that owns a replica's device. It takes ReportTo, ToDevice, Install and its
/// feeds' FeedTransfers. When it is dismissed it stops its work, and ends with its streams.
caf::actor SpawnDevice(caf::actor_system& system, DeviceConfig config);

}  // namespace chorus
