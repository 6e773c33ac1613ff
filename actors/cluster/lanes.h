#pragma once

// Cutting frames into packets and joining them again, with no actor or socket in it.

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "chorus/actors/cluster/frame.h"

namespace chorus::cluster {

struct PacketHeader {
  enum Kind : uint8_t {
    /// Starts a frame, whose pieces have `sizes`.
    kFirst,
    kMore,
    /// The rest of the lane's frame will not come.
    kDiscard,
    /// `bytes` more have arrived at the other end.
    kReceipt,
  };

  uint8_t kind = kFirst;
  int32_t lane = 0;
  int64_t bytes = 0;
  std::vector<int64_t> sizes;
};

/// Frames that wait to be sent. Those of one lane go in order, and lanes take turns by the packet.
/// A negative lane waits until no other has anything.
/// Only so many bytes are under way at once, so a small frame never has long to wait.
class OutgoingLanes {
 public:
  static constexpr int64_t kPacketBytes = 256 << 10;
  static constexpr int64_t kWindowBytes = 16 * kPacketBytes;

  /// Sends a packet. Its slices have owners, so borrowed memory is not read afterwards.
  using Emit = absl::FunctionRef<void(PacketHeader, std::vector<HostBuffer> slices)>;

  void Add(int lane, Frame frame, uint64_t key, Emit emit);
  /// Drops the frame that was added with `key`, unless all of it has gone.
  bool Recall(uint64_t key, Emit emit);
  void OnReceipt(int64_t bytes, Emit emit);

 private:
  struct Waiting {
    Frame frame;
    uint64_t key = 0;
    bool small = false;
    bool started = false;
    size_t piece = 0;
    int64_t offset = 0;
  };

  void Flush(Emit emit);
  /// Whether the packet was the frame's last.
  bool EmitPacket(int lane, Waiting& waiting, Emit emit);

  /// None is empty.
  std::map<int, std::deque<Waiting>> lanes_;
  int last_lane_ = 0;
  int64_t under_way_ = 0;
};

/// Frames that have partly arrived.
class IncomingLanes {
 public:
  /// Has `read` put the packet's bytes straight where they belong. Gives the frame if it is whole.
  /// After an error nothing more can be trusted.
  absl::StatusOr<std::optional<Frame>> Absorb(const PacketHeader& header,
                                              absl::FunctionRef<bool(std::span<std::byte>)> read);
  /// The bytes that are due a receipt, if they are enough to be worth one.
  int64_t TakeReceipt();

 private:
  struct Partial {
    Frame frame;
    size_t piece = 0;
    int64_t offset = 0;
  };

  std::map<int, Partial> lanes_;
  int64_t received_ = 0;
};

}  // namespace chorus::cluster
