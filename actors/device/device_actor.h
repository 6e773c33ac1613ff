#pragma once

#include "chorus/actors/support/caf_support.h"
#include "chorus/runtime/device/operation.h"

namespace chorus {

struct Fleet;

/// Has a device allocate, transfer, launch or read dynamic shapes. The job's event is the answer;
/// it fails if the actor ends first.
struct RunJob : InternalMessage {
  JobRef job;
};

using DeviceProtocol = detail::TypeList<RunJob, Wakeup>;
using DeviceActor = DeviceProtocol::Apply<detail::Interface>;

/// The actor that owns a replica's compute, upload and download streams.
DeviceActor SpawnDevice(caf::actor_system& system, std::shared_ptr<Fleet> fleet, int replica);

}  // namespace chorus
