#pragma once

#include <absl/functional/function_ref.h>

#include <atomic>
#include <functional>
#include <span>
#include <vector>

#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/collective/gloo/notice.h"
#include "chorus/runtime/collective/gloo/wire.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus::mesh {

/// One replica's connections to the others, which are made when first needed and last from one
/// launch to the next. Apart from Deliver(), only the thread that runs its program uses it.
///
/// A failure leaves some connections unusable, and their other ends may not know. So before two
/// replicas' first collective of a launch they greet each other, and connect again if either must.
class Endpoint {
 public:
  /// What a call is waiting for, which any thread may read.
  struct Stall {
    /// The peer, or -1. `name` is set before it.
    std::atomic<int> awaited = -1;
    std::atomic<const char*> name = nullptr;
  };
  /// One replica's side of a collective.
  struct Call {
    /// Launches are numbered alike everywhere, from 1, in the order that they run.
    uint64_t launch = 0;
    const Cancellation* cancellation = nullptr;
    Stall* stall = nullptr;
    const char* name = nullptr;
    /// Of everything that the members must agree on.
    uint64_t fingerprint = 0;
    ReplicaGroup group;
  };
  struct Transfer {
    int peer = 0;
    int64_t number = 0;
  };

  /// `fabric_device` is passed on to the others.
  Endpoint(Device device, int replica, int replicas, std::string fabric_device,
           std::function<void(PeerNotice)> notify);

  int replica() const { return replica_; }
  int replica_count() const { return static_cast<int>(peers_.size()); }
  /// Of this replica, or of one that it has joined.
  const std::string& fabric_device(int replica) const { return peers_[replica].fabric_device; }

  /// Meets those of the group that it has not yet met in this launch.
  absl::Status Join(const Call& call);
  /// Joins the group, lets `body` start transfers, and returns once none is left, even on failure.
  absl::Status Run(const Call& call, absl::FunctionRef<absl::Status()> body);
  /// For `body`. The sends of one replica to another meet that one's receives in order.
  Transfer Send(int peer, DeviceMemory memory);
  Transfer Receive(int peer, DeviceMemory memory);
  absl::Status Await(std::span<const Transfer> transfers);

  /// The program has returned, and not by failing.
  void Finish(uint64_t launch) { finished_[launch % finished_.size()] = launch; }
  /// Any thread. For a stall that can never end, gives the reason.
  absl::Status Deliver(PeerNotice notice);

 private:
  struct Peer {
    // What the greetings carry, which is nothing of note. It outlives the wire.
    char greetings[2] = {};
    std::unique_ptr<Wire> wire;
    PeerNotice offer;
    std::string fabric_device;
    /// The launch in which we last met, and the latest collective since: their count in the high
    /// half, and its fingerprint in the low.
    std::atomic<uint64_t> launch = 0;
    std::atomic<uint64_t> step = 0;
    uint64_t sends = 0;
    uint64_t receives = 0;
  };
  class Patience;

  absl::Status Meet(int peer);
  absl::StatusOr<bool> Greet(int peer);
  absl::Status Reconnect(int peer);
  bool HasOffer(int peer);
  /// Moves bytes until `missing` gives no peer.
  absl::Status PumpUntil(absl::FunctionRef<int()> missing);
  absl::Status Lost(int peer, const absl::Status& cause) const;

  const Device device_;
  const int replica_;
  const std::function<void(PeerNotice)> notify_;
  std::vector<Peer> peers_;
  MpscQueue<PeerNotice> offers_;
  /// The recent launches that succeeded here, each at its number modulo the size. A later success
  /// says nothing of an earlier launch, which may have failed or been skipped. A peer that stalls
  /// in one that has been overwritten waits until it is cancelled.
  std::vector<std::atomic<uint64_t>> finished_ = std::vector<std::atomic<uint64_t>>(1 << 14);
  Call call_;
  /// The rest of the call's group, in ascending order.
  std::vector<int> others_;
  std::vector<pollfd> interests_;
};

}  // namespace chorus::mesh
