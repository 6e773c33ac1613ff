#include "chorus/runtime/collective/gloo/endpoint.h"

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::mesh {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr int kNobody = -1;
// How long a wait polls before it sleeps, and how long it sleeps before it checks for cancellation.
constexpr auto kPollTime = std::chrono::microseconds(500);
constexpr int kNapMilliseconds = 5;

uint64_t Slot(uint64_t launch, uint64_t step, uint64_t transfer) {
  return (launch * 0x9E3779B97F4A7C15U + step) * 0xD6E8FEB86659FD93U + transfer;
}

}  // namespace

// Times one wait, and reports it if it goes on.
class Endpoint::Patience {
 public:
  explicit Patience(const Endpoint& owner) : owner_(owner) {}
  ~Patience() { owner_.call_.stall->awaited = kNobody; }

  bool fresh() const { return Clock::now() - start_ < kPollTime; }

  absl::Status Check(int awaited) {
    const Call& call = owner_.call_;
    call.stall->name = call.name;
    call.stall->awaited = awaited;
    if (const Clock::time_point now = Clock::now(); now >= next_report_) {
      next_report_ = now + milliseconds(100);
      const Peer& peer = owner_.peers_[awaited];
      owner_.notify_({.kind = PeerNotice::kStall,
                      .launch = call.launch,
                      .from = owner_.replica_,
                      .to = awaited,
                      .text = call.name,
                      .step = peer.launch == call.launch ? peer.step.load() : 0});
    }
    return call.cancellation->status();
  }

 private:
  const Endpoint& owner_;
  const Clock::time_point start_ = Clock::now();
  Clock::time_point next_report_ = start_ + milliseconds(20);
};

Endpoint::Endpoint(Device device, int replica, int replicas, std::string fabric_device,
                   std::function<void(PeerNotice)> notify)
    : device_(std::move(device)), replica_(replica), notify_(std::move(notify)), peers_(replicas) {
  peers_[replica].fabric_device = std::move(fabric_device);
}

absl::Status Endpoint::Join(const Call& call) {
  CHORUS_RETURN_IF_ERROR(call.cancellation->status());
  call_ = call;
  others_.assign(call.group.begin(), call.group.end());
  std::erase(others_, replica_);
  // Everyone meeting in ascending order leaves no cycle of waits.
  std::ranges::sort(others_);
  for (const int other : others_) CHORUS_RETURN_IF_ERROR(Meet(other));
  return absl::OkStatus();
}

absl::Status Endpoint::Run(const Call& call, absl::FunctionRef<absl::Status()> body) {
  CHORUS_RETURN_IF_ERROR(Join(call));
  for (const int other : others_) {
    Peer& peer = peers_[other];
    peer.step = ((peer.step >> 32) + 1) << 32 | static_cast<uint32_t>(call.fingerprint >> 32);
    peer.sends = peer.receives = 0;
  }
  const auto busy = [&](int other) { return !peers_[other].wire->idle(); };
  absl::Status status = body();
  if (status.ok()) {
    status = PumpUntil([&] {
      const auto found = std::ranges::find_if(others_, busy);
      return found != others_.end() ? *found : kNobody;
    });
  }
  for (const int other : others_) {
    if (busy(other)) peers_[other].wire.reset();
  }
  return status;
}

Endpoint::Transfer Endpoint::Send(int peer, DeviceMemory memory) {
  Peer& to = peers_[peer];
  return {peer, to.wire->Post(Wire::kSend, Slot(call_.launch, to.step, to.sends++), memory)};
}

Endpoint::Transfer Endpoint::Receive(int peer, DeviceMemory memory) {
  Peer& from = peers_[peer];
  return {peer,
          from.wire->Post(Wire::kReceive, Slot(call_.launch, from.step, from.receives++), memory)};
}

absl::Status Endpoint::Await(std::span<const Transfer> transfers) {
  return PumpUntil([&] {
    while (!transfers.empty() && peers_[transfers[0].peer].wire->Ended(transfers[0].number))
      transfers = transfers.subspan(1);
    return transfers.empty() ? kNobody : transfers[0].peer;
  });
}

absl::Status Endpoint::PumpUntil(absl::FunctionRef<int()> missing) {
  Patience patience(*this);
  // At least once, so that what has been posted goes out.
  while (true) {
    interests_.clear();
    for (const int other : others_) {
      Wire& wire = *peers_[other].wire;
      if (wire.idle()) continue;
      wire.Pump();
      if (wire.idle()) continue;
      if (!wire.status().ok()) return Lost(other, wire.status());
      interests_.push_back(wire.interest());
    }
    const int awaited = missing();
    if (awaited == kNobody) break;
    CHORUS_RETURN_IF_ERROR(patience.Check(awaited));
    // Asking takes no lock on the sockets, unlike reading, and so does not hold up their senders.
    while (poll(interests_.data(), interests_.size(), 0) == 0) {
      if (!patience.fresh()) {
        poll(interests_.data(), interests_.size(), kNapMilliseconds);
        break;
      }
      sched_yield();
    }
  }
  return call_.cancellation->status();
}

absl::Status Endpoint::Meet(int peer) {
  Peer& other = peers_[peer];
  if (other.wire != nullptr && other.launch == call_.launch) return absl::OkStatus();
  CHORUS_ASSIGN_OR_RETURN(const bool greeted, Greet(peer));
  if (!greeted) CHORUS_RETURN_IF_ERROR(Reconnect(peer));
  other.step = 0;
  other.launch = call_.launch;
  return absl::OkStatus();
}

// False if there must be a new connection. An interrupted greeting leaves the old one open, since
// the peer may still be reading the end of an earlier launch from it.
absl::StatusOr<bool> Endpoint::Greet(int peer) {
  Peer& other = peers_[peer];
  if (other.wire == nullptr || !other.wire->idle()) return false;
  Wire& wire = *other.wire;
  wire.Post(Wire::kReceive, Slot(call_.launch, 0, 0), {&other.greetings[0], 1});
  wire.Post(Wire::kSend, Slot(call_.launch, 0, 0), {&other.greetings[1], 1});
  Patience patience(*this);
  while (wire.Pump(), !wire.idle()) {
    if (!wire.status().ok() || HasOffer(peer)) return false;
    CHORUS_RETURN_IF_ERROR(patience.Check(peer));
    pollfd interest = wire.interest();
    patience.fresh() ? sched_yield() : poll(&interest, 1, kNapMilliseconds);
  }
  return true;
}

absl::Status Endpoint::Reconnect(int peer) {
  CHORUS_ASSIGN_OR_RETURN(std::unique_ptr<Wire> wire, Wire::Listen(device_));
  notify_({.launch = call_.launch,
           .from = replica_,
           .to = peer,
           .text = wire->address(),
           .device = fabric_device(replica_)});
  Patience patience(*this);
  while (!HasOffer(peer)) {
    CHORUS_RETURN_IF_ERROR(patience.Check(peer));
    WaitUntil(
        &offers_, *call_.cancellation, [&] { return !offers_.empty(); },
        absl::Milliseconds(kNapMilliseconds));
  }
  if (const absl::Status status = wire->Connect(peers_[peer].offer.text); !status.ok())
    return Lost(peer, status);
  peers_[peer].wire = std::move(wire);
  peers_[peer].fabric_device = peers_[peer].offer.device;
  return absl::OkStatus();
}

bool Endpoint::HasOffer(int peer) {
  offers_.Drain([&](PeerNotice& offer) { peers_[offer.from].offer = std::move(offer); });
  return peers_[peer].offer.launch == call_.launch;
}

// A connection usually breaks because of some other failure, whose news is on its way.
absl::Status Endpoint::Lost(int peer, const absl::Status& cause) const {
  const Cancellation& cancellation = *call_.cancellation;
  CHORUS_RETURN_IF_ERROR(WaitUntilCancelled(cancellation, absl::Seconds(2)));
  return WithContext(cause, call_.name, " cannot reach replica ", peer);
}

absl::Status Endpoint::Deliver(PeerNotice notice) {
  if (notice.from < 0 || notice.from >= replica_count())
    return InvalidArgument("there is no replica ", notice.from);
  if (notice.kind == PeerNotice::kOffer) {
    offers_.Push(std::move(notice));
    Wake(&offers_);
    return absl::OkStatus();
  }
  // In this order, what is read of a replica that has left is final.
  const bool left = finished_[notice.launch % finished_.size()] == notice.launch;
  const Peer& peer = peers_[notice.from];
  const uint64_t launch = peer.launch;
  const uint64_t step = peer.step;
  if (launch > notice.launch || peer.launch != launch) return absl::OkStatus();
  if (left && (launch < notice.launch || step >> 32 < notice.step >> 32)) {
    return FailedPrecondition("replica ", replica_, " finished without joining the ", notice.text,
                              " that replica ", notice.from, " has reached");
  }
  if (launch == notice.launch && step >> 32 == notice.step >> 32 && step != notice.step) {
    return FailedPrecondition("replicas ", notice.from, " and ", replica_,
                              " have reached different collectives: ", notice.text,
                              " and another, or other sizes or groups");
  }
  return absl::OkStatus();
}

}  // namespace chorus::mesh
