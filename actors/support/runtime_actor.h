#pragma once

#include <array>
#include <caf/event_based_actor.hpp>
#include <memory>
#include <span>
#include <typeinfo>

#include "chorus/actors/support/caf_support.h"

namespace chorus {

/// The base of the runtime's actors. It reads their mailboxes itself, for the reasons that
/// caf_internals.cc gives.
class RuntimeActor : public caf::event_based_actor {
 public:
  using caf::event_based_actor::event_based_actor;

  resume_result resume(caf::execution_unit* thread, size_t max_messages) final;

 protected:
  /// The behavior that passes each message of a list to `Self::On`, with a ReplyPtr if it has an
  /// answer. They are tried in order. Exit and down messages go to CAF's handlers as usual.
  template <class Self, class... Messages>
  caf::behavior Handlers(Self* /*self*/, detail::TypeList<Messages...> /*list*/) {
    static const std::array<Handler, sizeof...(Messages)> handlers = {
        Handler{&typeid(Messages), &CallOn<Self, Messages>}...};
    handlers_ = handlers;
    // An actor with no behavior ends.
    return {[](const Never&) {}};
  }

  /// Called after each run of messages, so that an actor can send what they gave rise to at once.
  virtual void AfterMessages() {}

 private:
  struct Never : InternalMessage {};
  struct Handler {
    const std::type_info* type;
    void (*invoke)(RuntimeActor& self, caf::type_erased_tuple& content);
  };

  template <class Self, class Message>
  static void CallOn(RuntimeActor& actor, caf::type_erased_tuple& content) {
    const auto take = [&self = static_cast<Self&>(actor)](Message& message) {
      if constexpr (std::is_void_v<typename Message::Reply>) {
        self.On(message);
      } else {
        self.On(message, TakeReply(self));
      }
    };
    if (!content.shared()) return take(content.get_mutable_as<Message>(0));
    take(*std::make_unique<Message>(content.get_as<Message>(0)));
  }

  /// False if the message is not in the list.
  bool Dispatch(caf::mailbox_element& element);
  /// Gives whether the actor is still alive.
  bool ReadMailbox(size_t max_messages);

  std::span<const Handler> handlers_;
};

}  // namespace chorus
