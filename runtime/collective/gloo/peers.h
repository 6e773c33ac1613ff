#pragma once

#include <absl/time/time.h>

#include <chrono>
#include <compare>
#include <functional>
#include <optional>

#include "chorus/runtime/core/host_buffer.h"

namespace chorus {

/// How far one replica has got with another in a launch.
struct PeerProgress {
  auto operator<=>(const PeerProgress&) const = default;

  /// The collectives that it has begun with the other, and the transfers of the latest.
  int64_t calls = 0;
  int64_t transfers = 0;
  uint64_t fingerprint = 0;
};

/// From one replica to another, by way of the application. Replicas have runtime-wide numbers.
struct PeerMessage {
  uint64_t launch = 0;
  int from = 0;
  int to = 0;
  /// What the receiver asks for `bytes` by. In a stall, it is the collective's name.
  std::string topic;
  HostBuffer bytes;
  /// Set if the sender has been waiting here for the receiver. It repeats while that lasts.
  std::optional<PeerProgress> stall;
  /// If not OK, this answers a stall that can never end, and the launch must be stopped.
  absl::Status verdict;
};

struct PeerOptions {
  /// Where Gloo listens: on `interface`, or if that is empty on the address of `host`. With
  /// neither, arrays travel as messages, and so do those of every group that has a replica here.
  std::string host;
  std::string interface;
  int replicas = 0;
  /// How long a connection may carry nothing although both ends wait for it.
  absl::Duration silence_limit;
  /// Gets a message to Deliver() in the process of its receiver. Called on any thread.
  std::function<void(PeerMessage)> send;
};

/// What the carrier of messages owes to the replicas of its process. One caller at a time.
class Peers {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;
  static constexpr std::chrono::milliseconds kPollInterval{10};

  virtual ~Peers() = default;
  virtual void Deliver(PeerMessage message, TimePoint now) = 0;
  /// Called at each interval while a launch is unfinished. Gloo's waits cannot time out without
  /// ruining their connection, so this is what makes them notice a cancellation.
  virtual void Poll() = 0;
};

/// InvalidArgument unless Gloo can listen on the network interface of this name.
absl::Status CheckInterface(const std::string& interface);

}  // namespace chorus
