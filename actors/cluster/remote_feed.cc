#include "chorus/actors/cluster/remote_feed.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus::cluster {

void FillDestination(TaskThread& copier, Literal value, const Literal& destination,
                     std::function<void(absl::StatusOr<Literal>)> done) {
  const absl::Status sound = value.Validate();
  absl::StatusOr<Literal> view = sound.ok() ? ViewFor(value.shape(), destination) : sound;
  if (!view.ok()) return done(std::move(view));
  const bool small = value.shape().host_bytes() <= kBriefBytes;
  const auto copy = [value = std::move(value), view = *std::move(view), done] {
    CopyLiteral(value, view);
    done(view);
  };
  if (small) return copy();
  if (absl::Status started = copier.Submit(copy); !started.ok()) done(std::move(started));
}

void RemoteFeed::Connect(std::function<void()> wake) { inbox_->news.Connect(std::move(wake)); }

void RemoteFeed::Send(decltype(FeedOrder::content) content) const {
  Post(devices_, SendToFeed{{}, {id_, std::move(content)}});
}

void RemoteFeed::Serve(FeedRequest& request, const Caller& caller, ReplyPtr reply) {
  Advance();
  FeedQuestion sent = {++last_id_, caller.client};
  Question question = {caller, std::move(reply)};
  absl::Status refusal = health_;
  std::visit(
      [&]<class Request>(Request& content) {
        if constexpr (std::is_same_v<Request, Enqueue>) {
          question.borrows = std::ranges::any_of(content.items, Borrows);
          // The worker checks the rest, but what is unsound cannot even be sent.
          for (size_t i = 0; i < content.items.size(); ++i)
            refusal.Update(WithContext(content.items[i].Validate(), "item ", i));
        } else if constexpr (std::is_same_v<Request, EnqueueBytes>) {
          question.borrows = std::ranges::any_of(content.leaves, &HostBuffer::borrowed);
          for (const HostBuffer& leaf : content.leaves) refusal.Update(leaf.Validate());
        } else if constexpr (std::is_same_v<Request, Unsubscribe>) {
          question.sink.emplace();
        }
        if constexpr (std::is_same_v<Request, DequeueInto>) {
          refusal.Update(content.destination.Validate());
          sent.request = Dequeue{.shape = content.destination.shape()};
          question.destination = std::move(content.destination);
        } else if constexpr (std::is_same_v<Request, Subscriber>) {
          sent.request = Subscription{content.credits};
          question.sink = std::move(content.sink);
        } else {
          sent.request = std::move(content);
        }
      },
      request);
  if (question.reply != nullptr) {
    if (!refusal.ok()) return question.reply->Fail(refusal);
    questions_.emplace(sent.id, std::move(question));
  }
  Send(std::move(sent));
}

void RemoteFeed::Advance() {
  inbox_->news.Drain(
      [&](FeedInbox::News& news) { std::visit([&](auto& content) { Hear(content); }, news); });
}

void RemoteFeed::Hear(FeedAnswer& answer) {
  const auto entry = questions_.extract(answer.id);
  if (entry.empty()) return;
  Question& question = entry.mapped();
  if (answer.status.ok() && question.sink) {
    sink_ = *std::move(question.sink);
    subscriber_ = question.caller.client;
  }
  if (!answer.status.ok() || !answer.items) return question.reply->Finish(answer.status);
  if (!question.destination || answer.items->items.size() != 1)
    return question.reply->Send(*std::move(answer.items));
  FillDestination(*copier_, std::move(answer.items->items[0]), *question.destination,
                  [reply = question.reply](absl::StatusOr<Literal> view) {
                    view.ok() ? reply->Send(*std::move(view)) : reply->Fail(view.status());
                  });
}

void RemoteFeed::Hear(const absl::Status& health) {
  health_ = health;
  // A run that was requested while the worker was away may be admitted now.
  if (health.ok()) return Send(last_run_);
  for (const auto& [id, question] : std::exchange(questions_, {})) question.reply->Fail(health);
  Post(std::exchange(sink_, nullptr), OutfeedEnd{id_.replica, health});
}

TimePoint RemoteFeed::Abort(absl::FunctionRef<bool(const Caller&)> chosen,
                            const absl::Status& cause) {
  TimePoint earliest = kNever;
  for (auto& [id, question] : questions_) {
    if (question.stopped) continue;
    // The worker answers, since only it knows how far the request got.
    question.stopped = chosen(question.caller);
    if (question.stopped) {
      Send(StopQuestion{id, cause});
    } else {
      earliest = std::min(earliest, question.caller.deadline);
    }
  }
  return earliest;
}

void RemoteFeed::ForgetClient(ClientId client, bool crashed) {
  if (subscriber_ == client) sink_ = nullptr;
  for (auto& [id, question] : questions_) {
    if (question.sink && question.caller.client == client) question.sink.emplace();
  }
  Send(ClientGone{client, crashed});
}

bool RemoteFeed::Retire() {
  if (!std::exchange(retiring_, true)) Send(WindDown{.retire = true});
  return questions_.empty() && !sink_;
}

void RemoteFeed::Reset(const absl::Status& cause) {
  Advance();
  std::erase_if(questions_, [&](auto& entry) {
    if (entry.second.borrows) inbox_->last_replies.push_back(std::move(entry.second.reply));
    return entry.second.borrows;
  });
  Hear(cause);
}

}  // namespace chorus::cluster
