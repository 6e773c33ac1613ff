// What an infeed does about the runs that read it, and about what the failed ones leave.

#include <algorithm>

#include "chorus/actors/feeds/infeed.h"

namespace chorus {

void Infeed::ExpectRun(RequestId run, ClientId owner) {
  last_requested_ = {run, owner};
  channels_->last_expected_run = run;
  Wake(&channel_.ring);
  std::erase_if(failed_owners_,
                [&](const auto& entry) { return entry.first != owner && entry.second.id < run; });
}

void Infeed::Hear(const RunAdmitted& admitted) {
  runs_[admitted.run] = {admitted.owner, admitted.whole_stream};
  failure_ = absl::OkStatus();
}

void Infeed::Hear(const RunStopped& stopped) {
  const auto found = runs_.find(stopped.run);
  if (found == runs_.end() || found->second.first_later_source) return;
  Run& run = found->second;
  run.owner = stopped.owner;
  run.owner_ended = stopped.owner_ended;
  run.first_later_source = sources_made_;
  // Nobody will read on where it stops, so what is added from now on is for the next run.
  if (run.owner_ended && running_ == stopped.run) open_.clear();
}

void Infeed::Hear(const RunEnded& ended) {
  const auto entry = runs_.extract(ended.run);
  if (entry.empty()) return;
  const Run& run = entry.mapped();
  if (ended.status.ok()) {
    // The heir has gone on from its leftovers, and the rest is an ordinary stream again.
    failed_owners_.erase(run.owner);
    std::erase_if(reserved_, [&](const SourceRef& source) {
      if (source->heir != run.owner || source->dropped) return false;
      source->reserved = false;
      return true;
    });
    return;
  }

  const std::vector<SourceRef> sources = LiveSources();
  const auto readable = std::ranges::find_if(
      sources, [&](const SourceRef& source) { return source->ReadableBy(run.owner); });
  const int64_t front =
      ended.stream.value_or(readable != sources.end() ? (*readable)->stream : stream_);
  // A run that was still behind another has no claim on the stream at the front.
  const bool had_front =
      running_ ? running_ == ended.run : runs_.empty() || runs_.begin()->first > ended.run;
  if (runs_.empty()) failure_ = ended.status;
  for (const SourceRef& source : sources) {
    const bool in_stream = had_front && source->stream == front;
    const bool in_time = source->number < run.first_later_source.value_or(sources_made_);
    if (runs_.empty()) source->uninformed = in_stream && in_time;
    const bool queued_for_it =
        source->stream > front && (run.owner_ended || (!had_front && run.whole_stream));
    const bool left = source->producer == run.owner ? in_stream || queued_for_it
                                                    : in_stream && in_time && run.whole_stream;
    if (left) Reserve(source, run.owner, run.owner_ended);
  }
  const bool latest = last_requested_.first <= ended.run || last_requested_.second == run.owner;
  if (latest && (run.owner_ended || (had_front && front == stream_)))
    failed_owners_[run.owner] = {ended.run, run.owner_ended};
}

void Infeed::Reserve(const SourceRef& source, ClientId heir, bool heir_ended) {
  if (!source->reserved) {
    source->heir = heir;
    source->reserved = true;
    reserved_.push_back(source);
  }
  if (source->heir == heir) source->heir_ended = heir_ended;
}

void Infeed::Hear(const ItemRefused& refused) {
  const int told = FailWaiting(
      [&](const Waiting& request) {
        return request.caller.client == refused.producer && request.reply;
      },
      WithContext(refused.cause, "an earlier item was dropped"));
  if (told > 0 || !producers_.contains(refused.producer)) return;
  refusals_.emplace(
      refused.producer,
      WithContext(refused.cause, "an earlier item was dropped, and this request is refused"));
}

void Infeed::TrimSegments() {
  while (!segments_.empty() && segments_.front().end <= channel_.ring.popped())
    segments_.pop_front();
}

// In the order that a run would meet them. One may come several times.
std::vector<Infeed::SourceRef> Infeed::LiveSources() {
  TrimSegments();
  std::vector<SourceRef> sources;
  for (const Segment& segment : segments_) sources.push_back(segment.source);
  for (const Waiting& request : waiting_) {
    if (sources.empty() || sources.back() != request.source) sources.push_back(request.source);
  }
  for (const auto& [producer, source] : open_) sources.push_back(source);
  return sources;
}

void Infeed::DropLeftovers() {
  if (reserved_.empty()) return;
  TrimSegments();
  const bool wanted = !runs_.empty() || std::ranges::any_of(waiting_, [](const Waiting& request) {
    return !request.source->reserved;
  });
  for (const SourceRef& source : reserved_) {
    const auto could_read = [&](const auto& entry) {
      return source->ReadableBy(entry.second.owner);
    };
    if (!source->dropped && (wanted || source->heir_ended) &&
        std::ranges::none_of(runs_, could_read))
      DropLeftovers(*source);
  }
  // Those behind other items stay in the ring, where runs skip them.
  for (; !segments_.empty() && segments_.front().source->dropped; segments_.pop_front()) {
    while (channel_.ring.PopBefore(segments_.front().end)) {
    }
  }
  std::erase_if(reserved_, [](const SourceRef& source) { return source.use_count() == 1; });
}

void Infeed::DropLeftovers(Source& source) {
  source.dropped = true;
  const absl::Status cause =
      Cancelled("the program that was reading the infeed has failed, and its items were dropped");
  const int told =
      FailWaiting([&](const Waiting& request) { return request.source.get() == &source; }, cause);
  const bool loses_items = std::ranges::any_of(
      segments_, [&](const Segment& segment) { return segment.source.get() == &source; });
  // A producer that is still adding to the stream must not go on as if nothing were missing.
  const bool still_adding = source.stream == stream_ && producers_.contains(source.producer);
  if (told == 0 && loses_items && still_adding && source.producer != source.heir)
    refusals_.emplace(source.producer, cause);
  std::erase_if(open_, [&](const auto& entry) { return entry.second.get() == &source; });
}

void Infeed::ReportFailure() {
  std::vector<SourceRef> told;
  FailWaiting(
      [&](const Waiting& request) {
        if (!request.source->uninformed || request.reply == nullptr) return false;
        told.push_back(request.source);
        return true;
      },
      WithContext(failure_, "the program that was reading the infeed has failed"));
  for (const SourceRef& source : told) source->uninformed = false;
}

}  // namespace chorus
