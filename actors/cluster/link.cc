#include "chorus/actors/cluster/link.h"

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <caf/actor_system_config.hpp>
#include <caf/io/broker.hpp>
#include <caf/io/middleman.hpp>
#include <unordered_map>

#include "chorus/actors/cluster/basp.h"
#include "chorus/actors/cluster/lanes.h"
#include "chorus/actors/support/caf_support.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

// What has arrived for a link and awaits its actor.
struct Inbox {
  void Absorb(const PacketHeader& header, caf::deserializer& source) {
    if (!status.ok()) return;
    if (header.kind == PacketHeader::kReceipt) {
      receipts += std::clamp<int64_t>(header.bytes, 0, OutgoingLanes::kWindowBytes * 2);
      return;
    }
    absl::StatusOr<std::optional<Frame>> frame = lanes.Absorb(
        header, [&](std::span<std::byte> to) { return !source.apply_raw(to.size(), to.data()); });
    status = frame.status();
    if (frame.ok() && frame->has_value()) frames.push_back(**std::move(frame));
  }

  caf::actor owner;
  IncomingLanes lanes;
  std::deque<Frame> frames;
  int64_t receipts = 0;
  absl::Status status;
};

// Links are brokers, so they run on the thread that also reads the sockets.
thread_local std::unordered_map<caf::actor_id, Inbox*> inboxes;
thread_local bool closing = false;

// Its bytes are read from the sender's buffers, and written to the frame in the receiver's inbox,
// as CAF serializes it. What the receiving actor gets is only the news of that.
struct Packet {
  caf::actor_id to = 0;
  PacketHeader header;
  std::vector<HostBuffer> slices;
};

template <class Inspector>
typename Inspector::result_type inspect(Inspector& inspector, Packet& packet) {
  if constexpr (!detail::kSerializes<Inspector>) {
    return detail::InspectLocal(inspector);
  } else {
    PacketHeader& header = packet.header;
    if (auto error = inspector(packet.to, header.kind, header.lane, header.bytes, header.sizes))
      return error;
    if constexpr (Inspector::reads_state) {
      for (const HostBuffer& slice : packet.slices) {
        if (auto error = inspector.apply_raw(slice.size(), slice.data())) return error;
      }
    } else if (const auto inbox = inboxes.find(packet.to); inbox != inboxes.end()) {
      inbox->second->Absorb(header, inspector);
    }
    return {};
  }
}

struct Task : InternalMessage {
  std::function<void(caf::io::broker&)> run;
};

// CAF closes a socket only once it has written everything, which a frozen peer would never allow.
void LimitUnsentTime(caf::actor_system& system, const caf::node_id& node) {
  if (const auto connection = BaspOf(system).instance.tbl().lookup_direct(node)) {
    const unsigned milliseconds = 3000;
    setsockopt(static_cast<int>(connection->id()), IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds,
               sizeof milliseconds);
  }
}

}  // namespace

class Link::Actor final : public caf::io::broker {
 public:
  using caf::io::broker::broker;

  const char* name() const override { return "chorus.link"; }

  caf::behavior make_behavior() override {
    inbox_.owner = caf::actor_cast<caf::actor>(this);
    inboxes[id()] = &inbox_;
    if (closing) quit();
    set_down_handler([this](caf::down_msg& down) {
      Break(down.reason == caf::exit_reason::remote_link_unreachable
                ? Unavailable("the connection broke, or was silent for too long")
                : Unavailable("the other side closed the connection"));
    });
    set_exit_handler([this](caf::exit_msg&) { quit(); });
    set_default_handler(caf::drop);
    return {[this](const Task& task) { task.run(*this); }, [this](const Packet&) { Advance(); }};
  }

  void on_exit() override {
    inboxes.erase(id());
    outgoing_ = {};
    counterpart_ = nullptr;
    cause_.Update(Unavailable("the connection was closed"));
    if (listener_ != nullptr) std::exchange(listener_, nullptr)->OnClosed(cause_);
    inbox_ = {};
  }

  void Pair(const caf::actor& counterpart) {
    counterpart_ = counterpart;
    monitor(counterpart);
    LimitUnsentTime(system(), counterpart.node());
  }

  void Listen(std::shared_ptr<LinkListener> listener) {
    listener_ = std::move(listener);
    cause_.ok() ? Advance() : quit();
  }

  void Send(int lane, Frame frame, uint64_t key) {
    outgoing_.Add(lane, std::move(frame), key, emit_);
  }

  void Recall(uint64_t key) {
    outgoing_.Recall(key, emit_);
    listener_->OnRecalled(key);
  }

  // Stays for the listener, if that has yet to come.
  void Break(const absl::Status& cause) {
    cause_.Update(cause);
    if (listener_ != nullptr) quit();
  }

 private:
  void Advance() {
    if (listener_ == nullptr || !cause_.ok()) return;
    if (const int64_t bytes = inbox_.lanes.TakeReceipt())
      emit_({.kind = PacketHeader::kReceipt, .bytes = bytes}, {});
    if (inbox_.receipts > 0) outgoing_.OnReceipt(std::exchange(inbox_.receipts, 0), emit_);
    for (; !inbox_.frames.empty() && inbox_.status.ok(); inbox_.frames.pop_front())
      inbox_.status = listener_->OnFrame(std::move(inbox_.frames.front()));
    if (!inbox_.status.ok()) Break(inbox_.status);
  }

  Inbox inbox_;
  OutgoingLanes outgoing_;
  caf::actor counterpart_;
  std::shared_ptr<LinkListener> listener_;
  absl::Status cause_;
  const std::function<void(PacketHeader, std::vector<HostBuffer>)> emit_ =
      [this](PacketHeader header, std::vector<HostBuffer> slices) {
        Post(counterpart_, Packet{counterpart_.id(), std::move(header), std::move(slices)});
      };
};

// Weak, so that it may outlive the actor system.
struct Link::Reference {
  caf::actor_addr address;
};

void Link::Configure(caf::actor_system_config& config) {
  config.add_message_type<Packet>("chorus::Packet");
  // Packets must be deserialized on the thread of the inboxes.
  config.set("middleman.workers", 0);
}

Link Link::Spawn(caf::actor_system& system) {
  caf::actor_config config(&system.middleman().backend());
  Link link;
  link.reference_ = std::make_shared<Reference>(
      Reference{system.spawn_class<Actor, caf::no_spawn_options>(config).address()});
  return link;
}

void Link::CloseAll() {
  closing = true;
  for (const auto& [id, inbox] : inboxes)
    Post(inbox->owner, caf::exit_msg{nullptr, caf::exit_reason::user_shutdown});
}

caf::actor Link::actor() const { return caf::actor_cast<caf::actor>(reference_->address); }

void Link::Run(std::function<void(Actor&)> task) const {
  if (reference_ == nullptr) return;
  Post(reference_->address, Task{{}, [task = std::move(task)](caf::io::broker& self) {
                                   task(static_cast<Actor&>(self));
                                 }});
}

void Link::Pair(const caf::actor& counterpart) const {
  Run([counterpart](Actor& self) { self.Pair(counterpart); });
}

void Link::Listen(std::shared_ptr<LinkListener> listener) const {
  Run([listener = std::move(listener)](Actor& self) { self.Listen(listener); });
}

void Link::Send(int lane, Frame frame, uint64_t key) const {
  Run([=, frame = std::move(frame)](Actor& self) mutable {
    self.Send(lane, std::move(frame), key);
  });
}

void Link::Recall(uint64_t key) const {
  Run([key](Actor& self) { self.Recall(key); });
}

void Link::Close(absl::Status cause) const {
  Run([cause = std::move(cause)](Actor& self) {
    self.Break(cause);
    self.quit();
  });
}

}  // namespace chorus::cluster
