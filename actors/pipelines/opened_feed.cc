#include "chorus/actors/pipelines/opened_feed.h"

#include <algorithm>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/transfer/literals.h"

namespace chorus {
namespace {

// The item outlives the request, which borrowed memory does not.
absl::StatusOr<Literal> Keepable(const Literal& item) {
  if (!Borrows(item)) return item;
  CHORUS_ASSIGN_OR_RETURN(Literal copy, Literal::Uninitialized(item.shape()));
  CopyLiteral(item, copy);
  return copy;
}

}  // namespace

OpenedFeed::OpenedFeed(FeedId id, OpenFeed options, TrackerLink& tracker)
    : options_(std::move(options)),
      name_(options_.tag.empty() ? Cat("feed ", id.id) : Cat("feed '", options_.tag, "'")),
      tracker_(tracker) {}

void OpenedFeed::Write(std::vector<Literal> items, PendingRequest request) {
  absl::Status status = CheckOpen();
  for (size_t i = 0; status.ok() && i < items.size(); ++i)
    status = WithContext(items[i].Validate(), "item ", i);
  if (!status.ok()) return request.reply->Fail(status);
  producers_.insert(request.caller.client);
  writes_.push_back({std::move(request), std::move(items)});
  AdvanceWrites();
}

void OpenedFeed::Read(int64_t max_items, PendingRequest request) {
  if (max_items < 1) return request.reply->Fail(InvalidArgument("max_items is ", max_items));
  ever_read_ = true;
  reads_.push_back({std::move(request), max_items});
  AdvanceReads();
}

void OpenedFeed::End(const absl::Status& status) {
  if (end_ && !end_->ok()) return;
  // OutOfRange is how readers hear of a plain end.
  end_ = absl::IsOutOfRange(status) ? Aborted(status.message()) : status;
}

void OpenedFeed::Release() {
  released_ = true;
  for (const PendingRead& read : std::exchange(reads_, {}))
    read.reply->Fail(Cancelled(name_, " was released"));
}

void OpenedFeed::Fail(const PendingWrite& write, const absl::Status& cause) {
  write.reply->Fail(write.written == 0
                        ? cause
                        : absl::Status(cause.code(), Cat(cause.message(), ", after ", write.written,
                                                         " of ", write.items.size(), " items")));
}

void OpenedFeed::StopWaiting(const Selector& selector, const absl::Status& cause) {
  writes_.remove_if([&](const PendingWrite& write) {
    return selector.Matches(write.caller) && (Fail(write, cause), true);
  });
  reads_.remove_if([&](const PendingRead& read) {
    return selector.Matches(read.caller) && (read.reply->Fail(cause), true);
  });
}

void OpenedFeed::Reassign(ClientId from, ClientId to) {
  for (PendingWrite& write : writes_) {
    if (write.caller.client == from) write.caller.client = to;
  }
}

void OpenedFeed::ForgetClient(const ClientEnded& ended) {
  const bool loses_items = std::ranges::any_of(
      writes_, [&](const PendingWrite& write) { return write.caller.client == ended.client; });
  const bool crashed = producers_.erase(ended.client) > 0 && ended.crashed && !end_;
  if (loses_items || crashed) End(Aborted("a producer of ", name_, " ended in mid-stream"));
  StopWaiting({Selector::kClient, ended.client}, CancelledWithClient());
}

absl::Status OpenedFeed::CheckOpen() const {
  return end_ && end_->ok() ? FailedPrecondition("the stream of ", name_, " has ended") : failure();
}

void OpenedFeed::RemoveWriter(const std::optional<absl::Status>& status) {
  if (status && !status->ok()) End(*status);
  ends_with_writers_ |= status.has_value();
  if (--writers_ == 0 && ends_with_writers_) End(absl::OkStatus());
}

bool OpenedFeed::HasRoom(int64_t bytes) const {
  return slots_.empty() ||
         (std::ssize(slots_) < options_.max_items && bytes <= options_.max_bytes - bytes_);
}

OpenedFeed::Reservation OpenedFeed::Reserve(int64_t bytes) {
  bytes_ += bytes;
  return slots_.emplace_back(std::make_shared<Slot>(Slot{bytes}));
}

void OpenedFeed::Fill(const Reservation& reservation, FeedItem item) {
  const std::shared_ptr<Slot> slot = reservation.lock();
  if (slot == nullptr) return;
  const auto place = std::find(slots_.rbegin(), slots_.rend(), slot).base() - 1;
  if (!options_.ordered) {
    const auto first_unmade = std::ranges::find_if(
        slots_, [](auto& other) { return !other->item && !other->downloading; });
    std::rotate(first_unmade, place, place + 1);
  }
  slot->item = std::move(item);
}

void OpenedFeed::Abandon(const Reservation& reservation, const absl::Status& cause) {
  const auto place = std::ranges::find(slots_, reservation.lock());
  if (place == slots_.end()) return;
  Drop(place, options_.ordered ? slots_.end() : place + 1);
  End(cause);
  for (const PendingWrite& write : std::exchange(writes_, {})) Fail(write, failure());
}

void OpenedFeed::Drop(const Slots::iterator& first, const Slots::iterator& last) {
  for (auto slot = first; slot != last; ++slot) bytes_ -= (*slot)->bytes;
  slots_.erase(first, last);
}

FeedItem OpenedFeed::Take() {
  FeedItem item = std::move(slots_.front()->item).value();
  Drop(slots_.begin(), slots_.begin() + 1);
  return item;
}

std::optional<absl::Status> OpenedFeed::outcome() const {
  const bool more = !slots_.empty() || !writes_.empty() || (writers_ > 0 && failure().ok());
  return more ? std::nullopt : end_;
}

void OpenedFeed::Break(const absl::Status& cause) {
  // Nothing is lost if its stream has been read to the end.
  if (outcome() == absl::OkStatus()) return;
  broken_ = true;
  End(cause);
  Drop(slots_.begin(), slots_.end());
  for (const PendingWrite& write : std::exchange(writes_, {})) Fail(write, failure());
}

void OpenedFeed::Drain() {
  ends_with_writers_ = true;
  if (writers_ == 0) End(absl::OkStatus());
}

bool OpenedFeed::Advance() {
  if (released_ && !broken_ && !outcome()) {
    const bool stranded = !end_ && writers_ == 0 && writes_.empty();
    if (readers_ == 0 || stranded) {
      const absl::Status cause = Cancelled(name_, " was released, or its owner has ended");
      readers_ == 0 ? Break(cause) : End(cause);
      return true;
    }
  }
  const bool wrote = AdvanceWrites();
  return AdvanceReads() || wrote;
}

bool OpenedFeed::AdvanceWrites() {
  bool moved = false;
  for (; !writes_.empty(); writes_.pop_front(), moved = true) {
    PendingWrite& write = writes_.front();
    absl::Status status;
    while (status.ok() && write.written < write.items.size()) {
      Literal& item = write.items[write.written];
      const int64_t bytes = item.shape().host_bytes();
      if (!HasRoom(bytes)) return moved;
      absl::StatusOr<Literal> kept = Keepable(std::exchange(item, {}));
      if (status = kept.status(); !status.ok()) break;
      Fill(Reserve(bytes), {*std::move(kept)});
      ++write.written;
      moved = true;
    }
    status.ok() ? write.reply->Send(Done()) : Fail(write, status);
  }
  return moved;
}

bool OpenedFeed::AdvanceReads() {
  bool moved = false;
  for (; !reads_.empty(); reads_.pop_front(), moved = true) {
    const PendingRead& read = reads_.front();
    if (const std::optional<absl::Status> end = outcome()) {
      read.reply->Fail(end->ok() ? OutOfRange("the stream of ", name_, " has ended") : *end);
      continue;
    }
    // Items stay in their slots while they are downloaded, so a read that is stopped loses none.
    const int64_t wanted = std::min(read.max_items, std::ssize(slots_));
    for (int64_t i = 0; i < wanted && (slots_[i]->item || slots_[i]->downloading); ++i) {
      if (slots_[i]->item && slots_[i]->item->handle != nullptr) Download(slots_[i]);
    }
    Items answer;
    while (std::ssize(answer.items) < wanted && HasItem()) answer.items.push_back(Take().literal);
    if (answer.items.empty()) break;
    read.reply->Send(std::move(answer));
  }
  return moved;
}

void OpenedFeed::Download(const std::shared_ptr<Slot>& slot) {
  const FeedItem item = std::exchange(slot->item, std::nullopt).value();
  slot->downloading = true;
  tracker_.Ask({}, chorus::Download{*item.handle, item.replica},
               [self = shared_from_this(),
                reservation = Reservation(slot)](absl::StatusOr<ReplyValue> value) {
                 if (!value.ok()) return self->Abandon(reservation, value.status());
                 if (const std::shared_ptr<Slot> kept = reservation.lock())
                   *kept = {kept->bytes, FeedItem{std::get<Literal>(*std::move(value))}};
               });
}

}  // namespace chorus
