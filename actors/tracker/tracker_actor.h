#pragma once

#include "chorus/actors/device/device_actor.h"
#include "chorus/actors/tracker/submission.h"

namespace chorus {

struct Submit : InternalMessage {
  Submission submission;
};

/// A replica's device actor has died, and `successor` takes its jobs from now on.
struct DeviceReplaced : InternalMessage {
  int replica = 0;
  absl::Status cause;
  DeviceActor successor;
};

using TrackerProtocol = detail::TypeList<Submit, Wakeup, DeviceReplaced>;
using TrackerActor = TrackerProtocol::Apply<detail::Interface>;

/// The actor that owns the handles, and serializes their registration and resolution.
TrackerActor SpawnTracker(caf::actor_system& system, std::shared_ptr<Fleet> fleet,
                          std::vector<DeviceActor> devices);

}  // namespace chorus
