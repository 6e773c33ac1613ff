#pragma once

#include <deque>
#include <functional>
#include <map>

#include "chorus/actors/cluster/protocol.h"

namespace chorus::cluster {

/// One message of a call, in parts.
using Packet = std::vector<HostBuffer>;

/// One end of a call between an application and a worker. It has one owner, and at most one read
/// and one write under way. Their callbacks come on any thread, and must not block.
class Call {
 public:
  virtual ~Call() = default;
  /// An error is the end of the call. The application's first packet is the worker's Welcome.
  virtual void Read(std::function<void(absl::StatusOr<Packet>)> done) = 0;
  virtual void Write(const Packet& packet, std::function<void()> done) = 0;
  /// Ends the call at both ends. The owner does this once, and last.
  virtual void Close(const absl::Status& cause) = 0;
};

/// To a link's owner: what has been read, or else that a write has ended.
struct LinkEvent : InternalMessage {
  std::shared_ptr<Call> call;
  std::optional<absl::StatusOr<Packet>> read;
};

/// Carries an actor's frames over a call. It cuts them into pieces, and has lanes take turns, so
/// that no command waits for a whole transfer. Frames of one lane keep their order, and none
/// overtakes an earlier one of the command lane.
class Link {
 public:
  static constexpr int kCommandLane = 0;
  /// For large payloads, and programs.
  static constexpr int kBulkLane = 1;
  static constexpr int kPeerLane = 2;
  static int LaneOf(FeedAddress feed) { return 3 + 2 * feed.replica + static_cast<int>(feed.kind); }
  static bool IsLarge(const std::shared_ptr<command::Payload>& payload);
  static constexpr int kPacketBytes = 2 << 20;

  /// Each piece of a packet follows one of these.
  struct PieceHeader {
    enum Kind : uint32_t { kBuffer, kFields, kRecall };
    int32_t lane = 0;
    Kind kind = kBuffer;
    /// Of the piece, and of the buffer that it is part of.
    int64_t size = 0;
    int64_t whole = 0;
  };

  Link(std::shared_ptr<Call> call, caf::actor_addr owner);

  void Send(int lane, Frame frame, std::pair<int, uint64_t> key = {});
  /// Drops the frames of `key` that have not gone, and gives whether there were any. Memory that
  /// the frames borrow is not touched again.
  bool Recall(int lane, std::pair<int, uint64_t> key);
  /// Keeps those frames, with copies of what they borrow.
  void Detach(int lane, std::pair<int, uint64_t> key);
  /// Whether more than a packet is waiting in the lane.
  bool IsBacklogged(int lane) const;
  /// Starts to write what has been sent. The owner calls it after each run of messages.
  void Flush();
  /// Passes on the frames that `event` completes. After an error, the owner must close the call.
  absl::Status Take(const LinkEvent& event, absl::FunctionRef<absl::Status(const Frame&)> take);
  Call& call() const { return *call_; }

 private:
  struct Passage {
    Frame frame;
    std::pair<int, uint64_t> key;
    /// The buffer that is under way, and how much of it has passed.
    size_t buffer = 0;
    int64_t offset = 0;
  };

  void Read() const;

  const std::shared_ptr<Call> call_;
  const caf::actor_addr owner_;
  std::map<int, std::deque<Passage>> outgoing_;
  std::map<int, Passage> incoming_;
  int last_lane_ = 0;
  bool writing_ = false;
};

}  // namespace chorus::cluster
