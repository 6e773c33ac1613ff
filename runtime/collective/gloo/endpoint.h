#pragma once

#include <gloo/transport/unbound_buffer.h>

#include <map>
#include <memory>

#include "chorus/runtime/collective/collective_call.h"
#include "chorus/runtime/collective/gloo/peers.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus::mesh {

/// Ends one of Gloo's algorithms, which only an exception can.
inline void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw absl::BadStatusOrAccess(status);
}

/// One replica's mailbox, and its waits for the others. A wait that lasts is reported to the
/// awaited replica, which can tell whether it will ever end.
class Endpoint final : public Peers {
 public:
  /// Where a replica is in a launch.
  struct Position {
    uint64_t launch = 0;
    const char* collective = nullptr;
    /// With each other replica.
    std::vector<PeerProgress> progress;
    /// What it waits for: a transfer, numbered as in `progress`, or with 0 a message.
    int peer = 0;
    int64_t transfer = 0;
    std::shared_ptr<gloo::transport::UnboundBuffer> buffer;
  };

  Endpoint(int replica, PeerOptions options) : replica(replica), options(std::move(options)) {}

  // For the thread that runs the replica's program. Waits throw when it is cancelled.

  /// The call's group has runtime-wide numbers.
  void Begin(uint64_t launch, const Cancellation& cancellation, const CollectiveCall& call);
  void End(uint64_t launch, bool succeeded);
  uint64_t launch() const { return position_.launch; }
  const Cancellation& cancellation() const { return *cancellation_; }
  int64_t& transfers(int peer) { return position_.progress[peer].transfers; }

  void Send(int peer, std::string topic, std::span<const std::byte> bytes);
  /// Takes the bytes of this launch that have come under `topic`, if any.
  std::optional<HostBuffer> Take(const std::string& topic);
  bool HasAny(const std::string& prefix);
  /// Repeats `attempt` until it succeeds. With a `buffer` the attempt waits on that, and Poll()
  /// interrupts it. Otherwise it is made again when a message comes.
  void Await(int peer, int64_t transfer, std::shared_ptr<gloo::transport::UnboundBuffer> buffer,
             absl::FunctionRef<bool()> attempt);

  /// Null unless it is waiting. Safe on any thread.
  std::shared_ptr<const Position> waiting() const { return waiting_.load(); }
  void Deliver(PeerMessage message, TimePoint now) override;
  void Poll() override;

  const int replica;
  const PeerOptions options;

 private:
  void CollectMail();
  void CollectSuccesses();
  /// An error if the stall can never end.
  absl::Status Judge(const PeerMessage& stall, TimePoint now);

  // These pass between the two threads. A position does not change once it has.
  MpscQueue<PeerMessage> inbox_;
  MpscQueue<Position> successes_;
  std::atomic<std::shared_ptr<const Position>> waiting_;

  // The program's thread has these.
  Position position_;
  const Cancellation* cancellation_ = nullptr;
  std::map<std::pair<uint64_t, std::string>, HostBuffer> mail_;

  // The carrier has these.
  std::map<uint64_t, Position> succeeded_;
  std::weak_ptr<const Position> polled_;
  int polls_ = 0;
  /// By peer, the transfer that it waits for although this replica has begun it, and since when.
  std::map<int, std::tuple<uint64_t, PeerProgress, TimePoint>> overdue_;
};

}  // namespace chorus::mesh
