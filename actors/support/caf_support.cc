#include "chorus/actors/support/caf_support.h"

#include <absl/hash/hash.h>

#include <caf/actor_system.hpp>
#include <caf/execution_unit.hpp>

#include "chorus/actors/support/recycling_allocator.h"

namespace chorus {
namespace {

thread_local caf::execution_unit* current_thread = nullptr;

// CAF's own promises may be fulfilled only by their actor, and say nothing when dropped.
class ActorReply final : public Reply {
 public:
  ActorReply() = default;
  explicit ActorReply(caf::local_actor& self) {
    caf::mailbox_element& request = *self.current_mailbox_element();
    if (request.mid.is_answered()) return;
    id_ = request.mid.response_id();
    sender_ = request.sender;
    stages_ = std::move(request.stages);
    if (stages_.empty()) {
      receiver_ = std::exchange(sender_, self.ctrl());
    } else {
      id_ = request.mid;
      receiver_ = std::move(stages_.back());
      stages_.pop_back();
    }
    request.mid.mark_as_answered();
  }
  ~ActorReply() override {
    if (receiver_ != nullptr) Answer(ToError(RuntimeStopped()));
  }

  void Send(ReplyValue value) override {
    std::visit([&](auto& content) { Answer(std::move(content)); }, value);
  }
  void Fail(const absl::Status& error) override { Answer(ToError(error)); }

  template <class T>
  void Answer(T content) {
    if (receiver_ == nullptr) return;
    Deliver(
        std::exchange(receiver_, nullptr).get(),
        caf::make_mailbox_element(std::move(sender_), id_, std::move(stages_), std::move(content)));
  }

 private:
  caf::strong_actor_ptr receiver_;
  caf::strong_actor_ptr sender_;
  caf::mailbox_element::forwarding_stack stages_;
  caf::message_id id_;
};

// A Client takes its id from the same sequence as its system's actors. Those of other systems are
// told apart by their node.
ClientId IdOf(const caf::actor_addr& client, const caf::node_id& own_node) {
  if (client.node() == own_node) return client.id();
  return absl::HashOf(to_string(client.node()), client.id()) | ClientId{1} << 63;
}

}  // namespace

HandlerScope::HandlerScope(caf::execution_unit* scheduler_thread)
    : outer_(std::exchange(current_thread, scheduler_thread)) {}

HandlerScope::~HandlerScope() { current_thread = outer_; }

void Deliver(caf::actor_control_block* receiver, caf::mailbox_element_ptr element) {
  if (receiver == nullptr) return;
  const bool same_system =
      current_thread != nullptr && &current_thread->system() == receiver->home_system;
  receiver->enqueue(std::move(element), same_system ? current_thread : nullptr);
}

std::function<void()> Waker(caf::actor_addr actor) {
  return [actor = std::move(actor)] { Post(actor, Wakeup()); };
}

ReplyPtr TakeReply(caf::local_actor& self) {
  const caf::mailbox_element& request = *self.current_mailbox_element();
  if (request.sender != nullptr || !request.stages.empty()) return MakeRecycled<ActorReply>(self);
  // Nobody hears the answer to an anonymous request, so all of them share one that does nothing.
  static ActorReply& unheard = *new ActorReply();
  return {ReplyPtr(), &unheard};
}

void SendEndpoints(Reply& reply, Endpoints endpoints) {
  static_cast<ActorReply&>(reply).Answer(std::move(endpoints));
}

void Alarm::Set(TimePoint time) {
  if (time == kNever || (!timers_.empty() && *timers_.begin() <= time)) return;
  timers_.insert(time);
  self_.clock().schedule_message(
      time, self_.ctrl(), caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, Wakeup()));
}

bool Alarm::Rang() {
  if (timers_.empty()) return false;
  const auto pending = timers_.upper_bound(now());
  const bool rang = pending != timers_.begin();
  timers_.erase(timers_.begin(), pending);
  return rang;
}

ClientId ClientWatch::Watch(const caf::actor_addr& client) {
  if (!client) return kNoClient;
  const auto [entry, is_new] =
      clients_.try_emplace(caf::actor_cast<caf::actor_control_block*>(client));
  if (!is_new) return entry->second.id;
  entry->second = {client, IdOf(client, self_.node())};
  if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(client)) {
    self_.monitor(alive);
  } else {
    Post(self_.address(), caf::down_msg{client, caf::exit_reason::unknown});
  }
  return entry->second.id;
}

ClientId ClientWatch::WatchSender() {
  const caf::strong_actor_ptr& sender = self_.current_sender();
  if (sender == nullptr) return kNoClient;
  const auto known = clients_.find(sender.get());
  return known != clients_.end() ? known->second.id : Watch(sender->address());
}

ClientEnded ClientWatch::Forget(const caf::down_msg& down) {
  const auto entry = clients_.extract(caf::actor_cast<caf::actor_control_block*>(down.source));
  return {{},
          entry ? entry.mapped().id : kNoClient,
          down.reason && down.reason != caf::exit_reason::unreachable};
}

}  // namespace chorus
