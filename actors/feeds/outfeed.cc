#include "chorus/actors/feeds/outfeed.h"

#include <algorithm>
#include <limits>

#include "chorus/actors/device/protocol.h"
#include "chorus/actors/feeds/reader_rules.h"
#include "chorus/actors/feeds/transfers.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

bool Arrived(const OutfeedItem& item) {
  return item.downloaded == nullptr || item.downloaded->succeeded();
}

}  // namespace

void Outfeed::On(Dequeue& dequeue, const Caller& caller, ReplyPtr reply) {
  if (dequeue.max_items < 1)
    return reply->Fail(
        InvalidArgument("max_items is ", dequeue.max_items, ", but must be at least 1"));
  if (dequeue.shape && !dequeue.shape->Validate().ok())
    return reply->Fail(dequeue.shape->Validate());
  Add({caller, std::move(reply), dequeue.max_items, std::move(dequeue.shape)});
}

void Outfeed::On(DequeueInto& dequeue, const Caller& caller, ReplyPtr reply) {
  if (const absl::Status status = dequeue.destination.Validate(); !status.ok())
    return reply->Fail(status);
  Add({caller, std::move(reply), 1, dequeue.destination.shape(), std::move(dequeue.destination)});
}

void Outfeed::On(Subscriber& subscriber, const Caller& caller, ReplyPtr reply) {
  if (subscriber_ || !waiting_.empty()) {
    return reply->Fail(FailedPrecondition("the outfeed of replica ", replica_, " already has ",
                                          subscriber_ ? "a subscriber" : "requests waiting"));
  }
  subscriber_ = std::move(subscriber);
  subscribed_at_ = admissions_;
  reply->Send(Done());
  On(Grant{std::exchange(subscriber_->credits, 0)}, caller, nullptr);
}

void Outfeed::On(Unsubscribe& /*unsubscribe*/, const Caller& /*caller*/, ReplyPtr reply) {
  subscriber_.reset();
  reply->Send(Done());
}

void Outfeed::On(Close& /*close*/, const Caller& /*caller*/, ReplyPtr reply) {
  // The end of a run is in the news before any item that follows it is in the ring.
  const int64_t pushed = channel_.ring.pushed();
  HearNews();
  if (ends_.size() >= kMaxWaiting) {
    return reply->Fail(ResourceExhausted(
        ends_.size(), " ends of streams are already waiting on the outfeed of replica ", replica_,
        "; read or discard them"));
  }
  AddEnd({pushed});
  reply->Send(Done());
  Advance();
}

void Outfeed::On(Discard& /*discard*/, const Caller& /*caller*/, ReplyPtr reply) {
  // A run that was requested after the Discard may have overtaken it.
  DropItems(last_requested_);
  reply->Send(Done());
  Advance();
}

void Outfeed::On(const Grant& grant, const Caller& /*caller*/, ReplyPtr /*reply*/) {
  if (!subscriber_) return;
  subscriber_->credits = std::min(
      subscriber_->credits + std::clamp<int64_t>(grant.credits, 0, kMaxCredits), kMaxCredits);
  Advance();
}

void Outfeed::Add(Waiting request) {
  if (subscriber_)
    return request.reply->Fail(
        FailedPrecondition("the outfeed of replica ", replica_, " has a subscriber"));
  if (waiting_.size() >= kMaxWaiting) {
    return request.reply->Fail(ResourceExhausted(
        waiting_.size(), " requests are already waiting for the outfeed; wait for their answers"));
  }
  request.admissions = admissions_;
  waiting_.push_back(std::move(request));
  Advance();
}

std::optional<Outfeed::Reader> Outfeed::NextReader() const {
  if (subscriber_) return Reader{subscriber_->client, subscribed_at_};
  if (waiting_.empty()) return std::nullopt;
  return Reader{waiting_.front().caller.client, waiting_.front().admissions};
}

void Outfeed::Advance() {
  const auto serve_all = [&] {
    for (int64_t pushed = 0; pushed = channel_.ring.pushed(), HearNews(), ServeNext(pushed);) {
    }
  };
  serve_all();
  if (waiting_.empty() && !(subscriber_ && subscriber_->credits > 0)) return;
  channel_.ring_bell.Arm();
  serve_all();
}

// The news must have been heard since `pushed` was read, so that no end before it is missed.
bool Outfeed::ServeNext(int64_t pushed) {
  const std::optional<Reader> reader = NextReader();
  const int64_t popped = channel_.ring.popped();
  if (!ends_.empty() && ends_.front().position <= popped) return ServeNextEnd(reader);
  const int64_t available =
      (ends_.empty() ? pushed : std::min(pushed, ends_.front().position)) - popped;
  if (available <= 0) return false;

  const OutfeedItem& next = *channel_.ring.Front();
  Run* const run = FindRun(next.run);
  if (run != nullptr && !GetsItems(*run, reader)) return channel_.ring.Pop().has_value();
  if (!reader || (subscriber_ && subscriber_->credits == 0)) return false;
  const EventRef download = next.downloaded;
  if (download != nullptr && !download->done()) {
    if (std::exchange(watched_download_, download) != download)
      download->When(Event::Stage::kDone,
                     [channels = channels_] { channels->outfeed.ring_bell.Ring(); });
    return false;
  }
  if (run != nullptr) {
    run->readers.insert(reader->client);
    run->read_late |= Superseded(*run);
  }
  if (download == nullptr || download->succeeded()) {
    ServeItems(available);
  } else {
    channel_.ring.Pop();
    ServeEnd(DataLoss("an outfeed item was lost: ", download->status().message()));
  }
  return true;
}

bool Outfeed::ServeNextEnd(const std::optional<Reader>& reader) {
  const End& end = ends_.front();
  const Run* const run = FindRun(end.run);
  if (run == nullptr || GetsEnd(*run, reader)) {
    if (!reader) return false;
    ServeEnd(end.status, run);
  }
  runs_.erase(end.run);
  ends_.pop_front();
  return true;
}

void Outfeed::ServeEnd(const absl::Status& status, const Run* run) {
  if (subscriber_)
    return Post(std::exchange(subscriber_, std::nullopt)->sink, OutfeedEnd{replica_, status});
  // Everyone who is waiting was waiting for this stream, unless they came for a later run's.
  std::erase_if(waiting_, [&](const Waiting& request) {
    if (run != nullptr && !GetsEnd(*run, Reader{request.caller.client, request.admissions}))
      return false;
    request.reply->Fail(status.ok() ? OutOfRange("the outfeed's stream has ended") : status);
    return true;
  });
}

void Outfeed::ServeItems(int64_t available) {
  if (subscriber_) {
    std::vector<Literal> items = Take(std::min(available, subscriber_->credits), std::nullopt);
    subscriber_->credits -= std::ssize(items);
    return Post(subscriber_->sink, OutfeedItems{replica_, std::move(items)});
  }
  Waiting request = std::move(waiting_.front());
  waiting_.pop_front();
  if (const OutfeedItem& next = *channel_.ring.Front(); !MayRead(request.shape, next.shape)) {
    const absl::Status mismatch = ReaderMismatch(*request.shape, next.shape);
    Post(device_,
         ToDevice{{}, {.replica = replica_, .orders = {command::Abort{next.run, mismatch}}}});
    return request.reply->Fail(mismatch);
  }
  std::vector<Literal> items = Take(std::min(available, request.max_items), request.shape);
  if (request.destination) return Fill(std::move(request), std::move(items[0]));
  request.reply->Send(Items{std::move(items)});
}

std::vector<Literal> Outfeed::Take(int64_t count, const std::optional<Shape>& shape) {
  std::vector<Literal> items;
  items.reserve(count);
  const RequestId first_run = channel_.ring.Front()->run;
  while (std::ssize(items) < count) {
    const OutfeedItem& next = *channel_.ring.Front();
    // Another run's items may not be for this reader.
    const bool other_run = next.run != first_run && runs_.contains(next.run);
    if (other_run || !Arrived(next) || !MayRead(shape, next.shape)) break;
    OutfeedItem item = *channel_.ring.Pop();
    items.push_back(std::move(item.download != nullptr ? *item.download : item.value));
  }
  return items;
}

void Outfeed::Fill(Waiting request, Literal value) {
  absl::StatusOr<Literal> view = ViewFor(value.shape(), *request.destination);
  if (!view.ok()) return request.reply->Fail(view.status());
  if (value.shape().host_bytes() <= kBriefBytes) {
    CopyLiteral(value, *view);
    return request.reply->Send(*std::move(view));
  }
  const auto copied = std::make_shared<Event>();
  copied->When(Event::Stage::kDone,
               [&event = *copied, reply = std::move(request.reply), to = *view] {
                 event.status().ok() ? reply->Send(to) : reply->Fail(event.status());
               });
  Post(device_, FeedTransfer{{}, CopyItem{std::move(value), *std::move(view)}, copied});
}

TimePoint Outfeed::Abort(absl::FunctionRef<bool(const Caller&)> chosen, const absl::Status& cause) {
  TimePoint earliest = kNever;
  std::erase_if(waiting_, [&](const Waiting& request) {
    if (chosen(request.caller)) {
      request.reply->Fail(cause);
      return true;
    }
    earliest = std::min(earliest, request.caller.deadline);
    return false;
  });
  return earliest;
}

void Outfeed::ForgetClient(ClientId client, bool /*crashed*/) {
  HearNews();
  Abort([&](const Caller& caller) { return caller.client == client; }, CancelledWithClient());
  if (subscriber_ && subscriber_->client == client) subscriber_.reset();
  for (auto& [id, run] : runs_) {
    run.owner_ended |= run.owner == client;
    run.readers.erase(client);
  }
}

void Outfeed::DropItems(RequestId last) {
  const auto drops = [&](RequestId run) {
    if (run <= last) runs_.erase(run);
    return run <= last;
  };
  std::erase_if(ends_, [&](const End& end) { return drops(end.run); });
  std::erase_if(deferred_ends_, [&](const auto& entry) { return drops(entry.first); });
  for (int64_t count = channel_.ring.size(); count > 0 && channel_.ring.Front()->run <= last;
       --count)
    channel_.ring.Pop();
}

void Outfeed::Reset(const absl::Status& cause) {
  while (ServeNext(channel_.ring.pushed())) {
  }
  ServeEnd(cause);
  DropItems(std::numeric_limits<RequestId>::max());
}

}  // namespace chorus
