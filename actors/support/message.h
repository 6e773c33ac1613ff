#pragma once

#include "chorus/runtime/device/ids.h"

namespace chorus {

/// The base of messages between the runtime's own actors, which are local and have no answer.
struct InternalMessage {
  using Reply = void;
  /// Tells a serializer that the first part of the aggregate is this empty base.
  static constexpr int kBases = 1;
};

/// Tells an actor to look again at whatever it is waiting for.
struct Wakeup : InternalMessage {};

/// A Client has been destroyed. It is no actor, so it says so itself, after its last request.
struct ClientEnded : InternalMessage {
  ClientId client = kNoClient;
  /// Whether an exception destroyed it.
  bool crashed = false;
};

}  // namespace chorus
