#include "chorus/actors/feeds/outfeed.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

constexpr int64_t kMaxCredits = int64_t{1} << 60;

bool Arrived(const OutfeedItem& item) {
  return item.downloaded == nullptr || item.downloaded->succeeded();
}

bool Matches(const OutfeedItem& item, const std::optional<Shape>& shape) {
  return !shape || item.shape.AtBounds().Compatible(shape->AtBounds());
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

void Outfeed::On(Subscriber& subscriber, ReplyPtr reply) {
  if (subscriber_ || !waiting_.empty()) {
    return reply->Fail(FailedPrecondition("the outfeed of replica ", replica_.number(),
                                          " already has ",
                                          subscriber_ ? "a subscriber" : "requests waiting"));
  }
  ForgetStaleFailures();
  subscriber_ = std::move(subscriber);
  reply->Send(Done());
  On(Grant{std::exchange(subscriber_->credits, 0)});
}

void Outfeed::On(Unsubscribe& /*unsubscribe*/, const Caller& /*caller*/, ReplyPtr reply) {
  subscriber_.reset();
  reply->Send(Done());
}

void Outfeed::On(Close& /*close*/, const Caller& /*caller*/, ReplyPtr reply) {
  channel_.ends.Push({.position = channel_.ring.pushed()});
  reply->Send(Done());
  Advance();
}

void Outfeed::On(Discard& /*discard*/, const Caller& /*caller*/, ReplyPtr reply) {
  DropItems();
  reply->Send(Done());
  Advance();
}

void Outfeed::On(const Grant& grant) {
  if (!subscriber_) return;
  subscriber_->credits = std::min(
      subscriber_->credits + std::clamp<int64_t>(grant.credits, 0, kMaxCredits), kMaxCredits);
  Advance();
}

void Outfeed::Add(Waiting request) {
  if (subscriber_)
    return request.reply->Fail(
        FailedPrecondition("the outfeed of replica ", replica_.number(), " has a subscriber"));
  if (waiting_.size() >= kMaxWaiting) {
    return request.reply->Fail(ResourceExhausted(
        waiting_.size(), " requests are already waiting for the outfeed; wait for their answers"));
  }
  if (waiting_.empty()) ForgetStaleFailures();
  waiting_.push_back(std::move(request));
  Advance();
}

void Outfeed::CollectEnds() {
  channel_.ends.Drain([&](OutfeedChannel::End& end) {
    // With nobody reading, empty streams would pile up without bound.
    if (ends_.size() >= kMaxWaiting && ends_.back().position == end.position) ends_.pop_back();
    ends_.push_back(std::move(end));
  });
}

// A new reader wants the new program's items if all of the failed one's had been read before that
// was launched.
void Outfeed::ForgetStaleFailures() {
  CollectEnds();
  const int64_t runs = channel_.runs_admitted;
  while (!ends_.empty() && !ends_.front().status.ok() && ends_.front().runs_admitted < runs &&
         ends_.front().position <= channel_.read_at_admission) {
    ends_.pop_front();
  }
}

void Outfeed::Advance() {
  while (ServeNext()) {
  }
  if (waiting_.empty() && !(subscriber_ && subscriber_->credits > 0)) return;
  channel_.doorbell.Arm();
  while (ServeNext()) {
  }
}

bool Outfeed::ServeNext() {
  // An end is pushed before the items that follow it, so it cannot be missed in this order.
  const int64_t pushed = channel_.ring.pushed();
  CollectEnds();
  if (waiting_.empty() && !subscriber_) return false;
  const int64_t available =
      (ends_.empty() ? pushed : std::min(pushed, ends_.front().position)) - channel_.ring.popped();
  if (!ends_.empty() && ends_.front().position <= channel_.ring.popped()) {
    ServeEnd(ends_.front().status);
    ends_.pop_front();
    return true;
  }
  if (available <= 0 || (subscriber_ && subscriber_->credits == 0)) return false;
  const EventRef download = channel_.ring.Front()->downloaded;
  if (download != nullptr && !download->done()) {
    if (std::exchange(watched_download_, download) != download) {
      download->When(Event::Stage::kDone,
                     [channel = replica_.outfeed()] { channel->doorbell.Ring(); });
    }
    return false;
  }
  if (download == nullptr || download->succeeded()) {
    ServeItems(available);
  } else {
    channel_.ring.Pop();
    ServeEnd(DataLoss("an outfeed item was lost: ", download->status().message()));
  }
  return true;
}

void Outfeed::ServeEnd(const absl::Status& status) {
  if (subscriber_)
    return std::exchange(subscriber_, std::nullopt)->end({replica_.number(), status});
  // Everyone who is waiting was waiting for this stream.
  Abort([](const Caller&) { return true; },
        status.ok() ? OutOfRange("the outfeed's stream has ended") : status);
}

void Outfeed::ServeItems(int64_t available) {
  if (subscriber_) {
    std::vector<Literal> items = Take(std::min(available, subscriber_->credits), std::nullopt);
    subscriber_->credits -= std::ssize(items);
    return subscriber_->push({replica_.number(), std::move(items)});
  }
  Waiting request = std::move(waiting_.front());
  waiting_.pop_front();
  if (const OutfeedItem& next = *channel_.ring.Front(); !Matches(next, request.shape)) {
    const absl::Status mismatch =
        InvalidArgument("the outfeed's reader expects ", request.shape->ToString(),
                        ", but the item is ", next.shape.ToString());
    if (const OperationRef source = next.source.lock()) source->Cancel(mismatch);
    return request.reply->Fail(mismatch);
  }
  std::vector<Literal> items = Take(std::min(available, request.max_items), request.shape);
  if (request.destination) return Fill(std::move(request), std::move(items[0]));
  request.reply->Send(Items{std::move(items)});
}

std::vector<Literal> Outfeed::Take(int64_t count, const std::optional<Shape>& shape) {
  std::vector<Literal> items;
  items.reserve(count);
  while (std::ssize(items) < count && Arrived(*channel_.ring.Front()) &&
         Matches(*channel_.ring.Front(), shape)) {
    OutfeedItem item = *channel_.ring.Pop();
    items.push_back(std::move(item.download != nullptr ? *item.download : item.value));
  }
  return items;
}

void Outfeed::Fill(Waiting request, Literal value) {
  constexpr int64_t kInlineBytes = 32 << 10;
  absl::StatusOr<Literal> view = ViewFor(value.shape(), *request.destination);
  if (!view.ok()) return request.reply->Fail(view.status());
  if (value.shape().host_bytes() <= kInlineBytes) {
    CopyLiteral(value, *view);
    return request.reply->Send(*std::move(view));
  }
  const EventRef copied =
      replica_.RunOnFeedStream(Lane::kOutfeed, "outfeed copy",
                               [from = std::move(value), to = *view](const TransferContext&) {
                                 CopyLiteral(from, to);
                                 return absl::OkStatus();
                               });
  copied->When(
      Event::Stage::kDone,
      [&event = *copied, reply = std::shared_ptr(std::move(request.reply)), to = *std::move(view)] {
        event.status().ok() ? reply->Send(to) : reply->Fail(event.status());
      });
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
  Abort([&](const Caller& caller) { return caller.client == client; }, ClientEnded());
  if (subscriber_ && subscriber_->client == client) subscriber_.reset();
}

void Outfeed::DropItems() {
  CollectEnds();
  ends_.clear();
  for (int64_t count = channel_.ring.size(); count > 0; --count) channel_.ring.Pop();
}

void Outfeed::Reset(const absl::Status& cause) {
  while (ServeNext()) {
  }
  ServeEnd(cause);
  DropItems();
}

}  // namespace chorus
