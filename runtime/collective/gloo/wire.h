#pragma once

#include <absl/status/statusor.h>
#include <poll.h>

#include <deque>
#include <memory>
#include <string>

#include "chorus/runtime/device/memory.h"

namespace gloo::transport {
class Device;
}

namespace chorus::mesh {

using Device = std::shared_ptr<gloo::transport::Device>;

/// Gloo's TCP transport on `interface`, or if that is empty on the address of `host`.
absl::StatusOr<Device> OpenDevice(const std::string& host, const std::string& interface);

/// A Gloo connection between two replicas, for one thread at a time.
///
/// That thread also moves the bytes, in Pump(), in place of Gloo's own. So it can stop waiting
/// whenever it likes, Gloo's exceptions reach it and end no process, and a transfer wakes nobody.
/// Destroying a wire gives up its transfers, whose memory is not touched afterwards.
class Wire {
 public:
  enum Direction : uint8_t { kSend, kReceive };

  static absl::StatusOr<std::unique_ptr<Wire>> Listen(const Device& device);
  ~Wire();

  std::string address() const;
  /// Both ends call this with the other's address. Blocks, for at most 2.5 s.
  absl::Status Connect(const std::string& address);

  /// Starts a transfer by the next Pump(), which meets the other end's of the same `slot`, and
  /// gives its number.
  int64_t Post(Direction direction, uint64_t slot, DeviceMemory memory);
  bool Ended(int64_t transfer) const;
  bool idle() const { return transfers_.empty(); }

  /// What to wait for before the next Pump(), which never blocks.
  pollfd interest() const;
  void Pump();
  /// The first failure, after which nothing more happens.
  const absl::Status& status() const { return status_; }

 private:
  class Pair;
  class Transfer;

  explicit Wire(const Device& device);
  template <class Call>
  void Guarded(const Call& call);

  std::unique_ptr<Pair> pair_;
  /// From the oldest that has not ended.
  std::deque<std::unique_ptr<Transfer>> transfers_;
  int64_t first_transfer_ = 0;
  absl::Status status_;
};

}  // namespace chorus::mesh
