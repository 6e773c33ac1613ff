// A Client's subscriptions, each of which is a loop of reads on its callback thread.

#include "chorus/actors/support/client_state.h"

namespace chorus {

struct Subscription::State {
  const Ticket ticket = Ticket::New();
  std::atomic<bool> cancelled = false;
  std::function<void()> cancel_read;
};

namespace {

// A read takes no more than its feed holds, so the feed's bound also bounds what waits here.
constexpr int64_t kItemsPerRead = 1024;

}  // namespace

Subscription::Subscription(std::function<Future<Items>(const Control&)> read,
                           std::function<void(Ticket)> cancel, ItemCallback callback)
    : state_(new State), ended_(nullptr) {
  state_->cancel_read = [cancel = std::move(cancel), ticket = state_->ticket] { cancel(ticket); };
  ended_ = Deliver(state_, std::move(read), std::move(callback));
}

Future<Done> Subscription::Deliver(std::shared_ptr<State> state,
                                   std::function<Future<Items>(const Control&)> read,
                                   ItemCallback callback) {
  while (!state->cancelled) {
    const Future<Items> sent = read({.ticket = state->ticket});
    // A cancellation that has just come may have missed this read.
    if (state->cancelled) state->cancel_read();
    absl::StatusOr<Items> next = co_await sent.Try();
    if (!next.ok()) co_return absl::IsOutOfRange(next.status()) ? absl::OkStatus() : next.status();
    for (Literal& item : next->items) callback(std::move(item));
  }
  co_return CancelledOnRequest();
}

void Subscription::Cancel() const {
  state_->cancelled = true;
  state_->cancel_read();
}

Subscription Client::Subscribe(int replica, ItemCallback callback) {
  return {[state = state_, replica](const Control& control) {
            return state->ToFeed(state->runtime->endpoints.outfeeds, replica,
                                 Dequeue{.max_items = kItemsPerRead, .control = control});
          },
          Canceller(), std::move(callback)};
}

Subscription Client::Subscribe(FeedId feed, ItemCallback callback) {
  return {[state = state_, feed](const Control& control) {
            return state->ToService(ReadFeed{feed, kItemsPerRead, control});
          },
          Canceller(), std::move(callback)};
}

std::function<void(Ticket)> Client::Canceller() const {
  return [weak = std::weak_ptr(state_)](Ticket ticket) {
    if (const std::shared_ptr<State> state = weak.lock()) state->ToService(Cancel{ticket});
  };
}

}  // namespace chorus
