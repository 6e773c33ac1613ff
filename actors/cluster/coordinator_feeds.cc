// Requests to the feeds, each of which goes straight to its one worker.

#include "chorus/actors/cluster/coordinator.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

// A literal that is not valid would arrive as some other mistake.
absl::Status CheckLiterals(const FeedRequest& request) {
  const auto* const enqueue = std::get_if<Enqueue>(&request);
  for (size_t i = 0; enqueue != nullptr && i < enqueue->items.size(); ++i)
    CHORUS_RETURN_IF_ERROR(WithContext(enqueue->items[i].Validate(), "item ", i));
  return absl::OkStatus();
}

}  // namespace

Task Coordinator::FeedTask(int replica, bool infeed, FeedRequest request, const Caller& caller,
                           ReplyPtr reply) {
  if (caller.client != kNoClient) feeds_used_[caller.client].emplace(replica, infeed);
  return {.reply = std::move(reply),
          .caller = caller,
          .stoppable = std::visit([](auto& any) { return requires { any.control; }; }, request),
          .feed = FeedId{IndexOf(replica), infeed},
          .start = [=, this, request = std::move(request)](Task& task) mutable {
            CHORUS_RETURN_IF_ERROR(CheckHealth(replica));
            CHORUS_RETURN_IF_ERROR(CheckLiterals(request));
            if (infeed && task.stoppable && !shutdown_replies_.empty()) return RuntimeStopped();
            dispatcher_.Send(task, WorkerOf(replica), std::move(request));
            return absl::OkStatus();
          }};
}

void Coordinator::OnFeed(int replica, bool infeed, FeedRequest request, const Caller& caller,
                         ReplyPtr reply) {
  const bool unsubscribes = std::holds_alternative<Unsubscribe>(request);
  Task task = FeedTask(replica, infeed, std::move(request), caller, std::move(reply));
  if (unsubscribes) {
    task.on_end = [this, replica](const Task& ended) {
      std::erase_if(subscribers_, [&](const auto& entry) {
        return entry.first < ended.id && entry.second.replica == replica;
      });
    };
  }
  dispatcher_.Submit(std::move(task));
}

void Coordinator::OnFeed(int replica, DequeueInto& dequeue, const Caller& caller, ReplyPtr reply) {
  if (const absl::Status status = dequeue.destination.Validate(); !status.ok())
    return reply->Fail(status);
  OnFeed(replica, false, Dequeue{.shape = dequeue.destination.shape()}, caller,
         Filling(dequeue.destination, std::move(reply)));
}

void Coordinator::OnFeed(int replica, Subscriber subscriber, ReplyPtr reply) {
  Task task = FeedTask(replica, false, Subscription{subscriber.credits},
                       {.client = subscriber.client}, std::move(reply));
  subscriber.replica = replica;
  // The answer comes before anything is pushed.
  task.on_end = [this, subscriber = std::move(subscriber)](const Task& ended) {
    if (ended.status.ok() && !ended.orphaned) subscribers_.emplace(ended.id, subscriber);
  };
  dispatcher_.Submit(std::move(task));
}

void Coordinator::OnFeed(int replica, Grant grant) {
  dispatcher_.Post(WorkerOf(replica), {IndexOf(replica), false}, kNoClient, grant);
}

void Coordinator::On(int /*worker*/, Pushed& pushed) {
  const auto found = subscribers_.find(pushed.id);
  if (found == subscribers_.end()) return;
  if (auto* const items = std::get_if<OutfeedItems>(&pushed.content))
    return found->second.push(std::move(*items));
  subscribers_.extract(found).mapped().end(std::get<OutfeedEnd>(pushed.content));
}

void Coordinator::ForgetFeedClient(ClientId client, bool crashed) {
  std::erase_if(subscribers_, [&](const auto& entry) { return entry.second.client == client; });
  const auto used = feeds_used_.extract(client);
  if (used.empty()) return;
  for (const auto& [replica, infeed] : used.mapped())
    dispatcher_.Post(WorkerOf(replica), {IndexOf(replica), infeed}, client, ClientGone{crashed});
}

void Coordinator::EndSubscriptions(std::optional<int> worker, const absl::Status& cause) {
  std::erase_if(subscribers_, [&](const auto& entry) {
    const Subscriber& subscriber = entry.second;
    if (worker && WorkerOf(subscriber.replica) != *worker) return false;
    subscriber.end({subscriber.replica, cause});
    return true;
  });
}

}  // namespace chorus::cluster
