#include "chorus/actors/support/caf_support.h"

#include <caf/actor_system.hpp>
#include <caf/execution_unit.hpp>

namespace chorus {
namespace {

thread_local caf::execution_unit* current_worker = nullptr;

// CAF's own promises may be fulfilled only by their actor, and say nothing when dropped.
class ActorReply final : public Reply {
 public:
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
        std::exchange(receiver_, nullptr),
        caf::make_mailbox_element(std::move(sender_), id_, std::move(stages_), std::move(content)));
  }

 private:
  caf::strong_actor_ptr receiver_;
  caf::strong_actor_ptr sender_;
  caf::mailbox_element::forwarding_stack stages_;
  caf::message_id id_;
};

ClientId IdOf(const caf::actor_addr& client) {
  return reinterpret_cast<ClientId>(caf::actor_cast<caf::actor_control_block*>(client));
}

}  // namespace

HandlerScope::HandlerScope(caf::local_actor& self)
    : outer_(std::exchange(current_worker, self.context())) {}

HandlerScope::~HandlerScope() { current_worker = outer_; }

void Deliver(const caf::strong_actor_ptr& receiver, caf::mailbox_element_ptr element) {
  if (receiver == nullptr) return;
  const bool same_system =
      current_worker != nullptr && &current_worker->system() == receiver->home_system;
  receiver->enqueue(std::move(element), same_system ? current_worker : nullptr);
}

std::function<void()> Waker(caf::actor_addr actor) {
  return [actor = std::move(actor)] { Post(actor, Wakeup()); };
}

ReplyPtr TakeReply(caf::local_actor& self) { return std::make_unique<ActorReply>(self); }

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
  const ClientId id = IdOf(client);
  if (id == kNoClient || !clients_.emplace(id, client).second) return id;
  if (const auto alive = caf::actor_cast<caf::strong_actor_ptr>(client)) {
    self_.monitor(alive);
  } else {
    Post(self_.address(), caf::down_msg{client, caf::exit_reason::unknown});
  }
  return id;
}

ClientId ClientWatch::WatchSender() {
  const caf::strong_actor_ptr& sender = self_.current_sender();
  const auto id = reinterpret_cast<ClientId>(sender.get());
  return id == kNoClient || clients_.contains(id) ? id : Watch(sender->address());
}

ClientId ClientWatch::Forget(const caf::actor_addr& client) {
  return clients_.erase(IdOf(client)) > 0 ? IdOf(client) : kNoClient;
}

}  // namespace chorus
