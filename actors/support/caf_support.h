#pragma once

// What the runtime's actors need of CAF beyond its usual calls. With messages/caf_compat.h, this
// is all that depends on CAF's version.

#include <caf/actor_cast.hpp>
#include <caf/delegated.hpp>
#include <caf/mailbox_element.hpp>
#include <caf/scheduled_actor.hpp>
#include <concepts>
#include <functional>
#include <set>
#include <unordered_map>

#include "chorus/actors/support/reply.h"
#include "chorus/messages/protocol.h"

namespace chorus {

/// The base of messages between the runtime's own actors, which are local and have no answer.
struct InternalMessage {
  using Reply = void;
};

template <class Inspector, std::derived_from<InternalMessage> T>
typename Inspector::result_type inspect(Inspector& inspector, T& /*message*/) {
  return detail::InspectLocal(inspector);
}

/// Tells an actor to look again at whatever it is waiting for.
struct Wakeup : InternalMessage {};

/// Marks this thread as running a handler of `self`. Actors that Post() and replies wake are then
/// scheduled on the same worker, which spares waking another thread.
class HandlerScope {
 public:
  explicit HandlerScope(caf::local_actor& self);
  HandlerScope(const HandlerScope&) = delete;
  HandlerScope& operator=(const HandlerScope&) = delete;
  ~HandlerScope();

 private:
  caf::execution_unit* const outer_;
};

void Deliver(const caf::strong_actor_ptr& receiver, caf::mailbox_element_ptr element);

/// Sends without a sender, from any thread.
template <class Actor, class Message>
void Post(const Actor& receiver, Message message) {
  Deliver(caf::actor_cast<caf::strong_actor_ptr>(receiver),
          caf::make_mailbox_element(nullptr, caf::make_message_id(), {}, std::move(message)));
}

/// A callback for any thread that posts Wakeup to `actor`, and does not keep it alive.
std::function<void()> Waker(caf::actor_addr actor);

/// Takes on answering the message that `self` is handling.
ReplyPtr TakeReply(caf::local_actor& self);

/// Answers a GetEndpoints. Its reply names actors, so it is no ReplyValue.
void SendEndpoints(Reply& reply, Endpoints endpoints);

/// The behavior that passes each message of a list to `self->On`, with a ReplyPtr if it has an
/// answer.
template <class Self, class... Messages>
typename Self::behavior_type Handlers(Self* self, detail::TypeList<Messages...> /*list*/) {
  return {[self](Messages& message) {
    const HandlerScope scope(*self);
    if constexpr (std::is_void_v<typename Messages::Reply>) {
      self->On(message);
    } else {
      self->On(message, TakeReply(*self));
      return caf::delegated<typename Messages::Reply>();
    }
  }...};
}

/// Wakes an actor at deadlines. Only the earliest has a timer, since CAF cannot cancel one.
class Alarm {
 public:
  explicit Alarm(caf::local_actor& self) : self_(self) {}

  TimePoint now() const { return self_.clock().now(); }
  void Set(TimePoint time);
  /// Whether one has gone off since the last call. If so, set it again for the next deadline.
  bool Rang();

 private:
  caf::local_actor& self_;
  std::set<TimePoint> timers_;
};

/// The clients whose end an actor watches for.
class ClientWatch {
 public:
  explicit ClientWatch(caf::local_actor& self) : self_(self) {}

  ClientId Watch(const caf::actor_addr& client);
  ClientId WatchSender();
  /// The sender of the message being handled, with what its Control says, if it has one.
  template <class Message>
  Caller CallerOf(const Message& message) {
    Caller caller{.client = WatchSender()};
    if constexpr (requires { message.control; }) {
      caller.ticket = message.control.ticket;
      if (message.control.timeout != absl::InfiniteDuration())
        caller.deadline = After(self_.clock().now(), message.control.timeout);
    }
    return caller;
  }
  /// For a down message. Gives kNoClient if it is not about a client.
  ClientId Forget(const caf::actor_addr& client);
  void Clear() { clients_.clear(); }

 private:
  caf::local_actor& self_;
  // Holding the address keeps a new actor from getting the same id.
  std::unordered_map<ClientId, caf::actor_addr> clients_;
};

}  // namespace chorus
