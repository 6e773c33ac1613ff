// What an outfeed knows of the runs that write it, and who gets what the failed ones leave.

#include <algorithm>

#include "chorus/actors/feeds/outfeed.h"

namespace chorus {

Outfeed::Run* Outfeed::FindRun(RequestId id) {
  const auto found = runs_.find(id);
  return found != runs_.end() ? &found->second : nullptr;
}

void Outfeed::Hear(const RunAdmitted& admitted) {
  runs_[admitted.run] = {admitted.owner, admitted.whole_stream};
  unfinished_.insert(admitted.run);
  ++admissions_;
  last_owner_ = admitted.owner;
}

void Outfeed::Hear(const RunStopped& stopped) {
  Run* const run = FindRun(stopped.run);
  if (run == nullptr || run->failed_at) return;
  run->owner = stopped.owner;
  run->owner_ended = stopped.owner_ended;
  NoteFailure(*run, stopped.cause);
}

void Outfeed::NoteFailure(Run& run, const absl::Status& cause) {
  if (run.failed_at) return;
  run.failed_at = admissions_;
  run.stopped = absl::IsCancelled(cause) || absl::IsDeadlineExceeded(cause);
  if (subscriber_) run.readers.insert(subscriber_->client);
  for (const Waiting& request : waiting_) run.readers.insert(request.caller.client);
}

void Outfeed::Hear(const RunEnded& ended) {
  if (unfinished_.erase(ended.run) == 0) return;
  Run& run = runs_.at(ended.run);
  const bool started = running_ == ended.run;
  if (started) items_given_ = ended.items_given;
  if (ended.status.ok()) {
    if (run.whole_stream && !run.lost) AddEnd({items_given_, ended.status, ended.run});
    runs_.erase(ended.run);
  } else {
    NoteFailure(run, ended.status);
    if (started) {
      AddEnd({items_given_, ended.status, ended.run});
    } else if (deferred_ends_.size() < kMaxWaiting) {
      deferred_ends_.emplace(ended.run, ended.status);
    } else {
      runs_.erase(ended.run);
    }
  }
  while (!deferred_ends_.empty() && (started || !running_) &&
         (unfinished_.empty() || *unfinished_.begin() > deferred_ends_.begin()->first)) {
    const auto deferred = deferred_ends_.extract(deferred_ends_.begin());
    AddEnd({items_given_, deferred.mapped(), deferred.key()});
  }
}

void Outfeed::AddEnd(End end) {
  if (!ends_.empty()) end.position = std::max(end.position, ends_.back().position);
  // With nobody reading, runs that give nothing would pile up their ends without bound.
  if (ends_.size() >= kMaxWaiting && ends_.back().position == end.position) {
    runs_.erase(ends_.back().run);
    ends_.pop_back();
  }
  ends_.push_back(std::move(end));
}

void Outfeed::Hear(const DeviceLost& lost) {
  while (ServeNext(channel_.ring.pushed())) {
  }
  const bool heard = NextReader().has_value();
  const RequestId unread = !channel_.ring.empty() ? channel_.ring.Front()->run
                           : !ends_.empty()       ? ends_.back().run
                                                  : 0;
  // Those who are waiting hear of it now, and need not hear again when the run ends.
  for (const RequestId id : unfinished_) {
    Run& run = runs_.at(id);
    run.lost = true;
    run.loss_heard |= heard;
    if (subscriber_) run.readers.erase(subscriber_->client);
    for (const Waiting& request : waiting_) run.readers.erase(request.caller.client);
  }
  Reset(lost.cause);
  if (heard || unread == 0 || !unfinished_.empty()) return;
  // The reader of a finished run would otherwise wait for an end that has been dropped.
  runs_[unread] = {.failed_at = admissions_};
  AddEnd({channel_.ring.popped(), lost.cause, unread});
}

// Without a reader, these two say whether anyone still might get it.

bool Outfeed::GetsItems(const Run& run, const std::optional<Reader>& reader) const {
  if (!run.failed_at) return true;
  if (run.lost) return false;
  const bool displaced = run.owner_ended || (Superseded(run) && last_owner_ != run.owner);
  if (!reader) return !displaced || run.readers.size() > run.readers.count(run.owner);
  // After a mere error, a reader that is late may well be the one that the owner meant.
  return reader->client == run.owner || run.readers.contains(reader->client) ||
         !(run.stopped || displaced);
}

bool Outfeed::GetsEnd(const Run& run, const std::optional<Reader>& reader) const {
  // A reader that came after the next run wants that run's items, unless it is still on this one's.
  if ((reader ? reader->admissions : admissions_) > *run.failed_at && !run.read_late) return false;
  if (run.loss_heard) return reader ? run.readers.contains(reader->client) : !run.readers.empty();
  // A stranger hears of the failure if it would otherwise wait for a run that its owner has lost.
  return GetsItems(run, reader) || !(run.owner_ended || Superseded(run));
}

}  // namespace chorus
