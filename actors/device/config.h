#pragma once

#include <memory>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/transfer/device_resources.h"
#include "chorus/runtime/transfer/feed_channel.h"

namespace chorus {

/// What a device is made from. It does not change, and outlasts a reset.
struct DeviceConfig {
  DeviceSettings settings;
  /// The device works with clones of this.
  std::shared_ptr<const Executor> executor;
  std::shared_ptr<FeedChannels> feeds;
  /// Whether the tracker is in another process. The device then checks each command, and keeps its
  /// own budgets.
  bool remote_tracker = false;

  // The devices of one process share the rest.
  /// All of the runtime's replicas.
  std::shared_ptr<const std::vector<Participant>> participants;
  std::shared_ptr<Collectives> collectives;
  std::shared_ptr<Tracer> tracer;
  std::shared_ptr<ThreadGroup> threads;
};

}  // namespace chorus
