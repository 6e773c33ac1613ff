#pragma once

#include <cstdint>
#include <string>

namespace chorus {

/// The little that replicas tell each other outside their own connections. The service relays it.
struct PeerNotice {
  enum Kind : uint8_t {
    /// `text` is where the sender awaits a new connection, and `device` is its fabric's, if any.
    kOffer,
    /// The sender has been waiting for the receiver in the collective named `text`. Repeated for as
    /// long as that lasts.
    kStall,
  };

  Kind kind = kOffer;
  uint64_t launch = 0;
  /// Runtime-wide numbers.
  int from = 0;
  int to = 0;
  std::string text;
  std::string device;
  /// Of a stall: which of the pair's collectives it is.
  uint64_t step = 0;
};

}  // namespace chorus
