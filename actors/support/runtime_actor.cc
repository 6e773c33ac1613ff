#include "chorus/actors/support/runtime_actor.h"

#include <algorithm>

namespace chorus {
namespace {

// After so many messages an actor lets those that it has written to run, while the messages are
// still in the cache.
constexpr size_t kMessagesPerTurn = 256;

}  // namespace

caf::resumable::resume_result RuntimeActor::resume(caf::execution_unit* thread,
                                                   size_t max_messages) {
  const HandlerScope scope(thread);
  if (!activate(thread)) return done;
  try {
    if (!ReadMailbox(std::min(max_messages, kMessagesPerTurn))) return done;
    if (!getf(is_shutting_down_flag)) AfterMessages();
  } catch (...) {
    quit(caf::sec::runtime_error);
  }
  if (getf(is_shutting_down_flag) && finalize()) return done;
  return mailbox().try_block() ? awaiting_message : resume_later;
}

bool RuntimeActor::ReadMailbox(size_t max_messages) {
  mailbox().fetch_more();
  for (size_t count = 0; count < max_messages && !getf(is_shutting_down_flag); ++count) {
    caf::mailbox_element_ptr element = get_urgent_queue().take_front();
    if (element == nullptr) element = get_normal_queue().take_front();
    if (element == nullptr) {
      // Whatever is left belongs to CAF's streams, which these actors never join.
      auto drop = [](auto&&...) { return caf::intrusive::task_result::resume; };
      if (!mailbox().queue().empty()) mailbox().queue().new_round(kMessagesPerTurn, drop);
      break;
    }
    if (!Dispatch(*element) && reactivate(*element) == activation_result::terminated) return false;
  }
  return true;
}

bool RuntimeActor::Dispatch(caf::mailbox_element& element) {
  caf::type_erased_tuple& content = element.content();
  const std::type_info* const type = content.size() == 1 ? content.type(0).second : nullptr;
  if (type == nullptr) return false;
  auto handler = std::ranges::find(handlers_, type, &Handler::type);
  // A sender in another shared library has a type_info of its own.
  if (handler == handlers_.end())
    handler =
        std::ranges::find_if(handlers_, [&](const Handler& entry) { return *entry.type == *type; });
  if (handler == handlers_.end()) return false;
  current_mailbox_element(&element);
  handler->invoke(*this, content);
  return true;
}

}  // namespace chorus
