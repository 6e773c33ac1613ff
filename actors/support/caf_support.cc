#include "chorus/actors/support/caf_support.h"

#include <absl/hash/hash.h>

#include <caf/actor_system.hpp>

namespace chorus {
namespace {

// A Client takes its id from the same sequence as its system's actors. Those of other systems are
// told apart by their node.
ClientId IdOf(const caf::actor_addr& client, const caf::node_id& own_node) {
  if (client.node() == own_node) return client.id();
  return absl::HashOf(to_string(client.node()), client.id()) | ClientId{1} << 63;
}

}  // namespace

std::function<void()> Waker(caf::actor_addr actor) {
  return [actor = std::move(actor)] { Post(actor, Wakeup()); };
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
