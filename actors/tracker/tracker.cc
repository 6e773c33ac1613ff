#include "chorus/actors/tracker/tracker.h"

#include "chorus/runtime/core/status.h"

namespace chorus {

Tracker::~Tracker() {
  for (const Submission& submission : waiting_) submission.request->Cancel(CancelledByShutdown());
}

void Tracker::Submit(Submission submission) {
  if (!waiting_.empty() || !Process(submission)) waiting_.push_back(std::move(submission));
}

void Tracker::Resume() {
  while (!waiting_.empty() && Process(waiting_.front())) waiting_.pop_front();
}

void Tracker::LoseDevice(int replica, absl::Status cause) {
  Ledger::Loss& loss = ledger_.losses[replica];
  loss = {++ledger_.epoch, loss.count + 1, std::move(cause)};
}

bool Tracker::Process(Submission& submission) {
  Request& request = *submission.request;
  if (std::optional<Admission::Shortage> shortage = TryAdmit(submission)) {
    if (WaitForMemory(*shortage, request)) return false;
    // The last of the running work may have ended since the attempt.
    shortage = TryAdmit(submission);
    if (shortage) request.Cancel(OutOfMemory(*shortage));
  }
  patience_.reset();
  return true;
}

std::optional<Admission::Shortage> Tracker::TryAdmit(Submission& submission) {
  Request& request = *submission.request;
  if (request.cancellation().cancelled()) return std::nullopt;
  Admission admission(ledger_, submission);
  const absl::Status status =
      std::visit([&](auto& content) { return Admit(admission, content); }, submission.content);
  if (admission.shortage()) return admission.shortage();
  if (!status.ok()) request.Cancel(status);
  if (!admission.committed()) return std::nullopt;
  request.Publish(admission.jobs());
  if (!admission.jobs().empty()) running_.Add(submission.request);
  for (const JobRef& job : admission.jobs()) hooks_.dispatch(job);
  return std::nullopt;
}

bool Tracker::WaitForMemory(const Admission::Shortage& shortage, Request& request) {
  const Allocator& allocator = *shortage.allocator;
  if (shortage.bytes > allocator.limit() - ledger_.handles.HeldBytes(allocator)) return false;
  const RequestRef oldest = OldestThatWillEnd();
  if (oldest == nullptr) return false;
  if (!patience_) {
    patience_ = After(hooks_.now(), ledger_.fleet.options.reclaim_timeout);
    request.ended().When(Event::Stage::kDone, hooks_.wake);
  }
  if (hooks_.now() >= *patience_) return false;
  hooks_.set_alarm(*patience_);
  oldest->ended().When(Event::Stage::kDone, hooks_.wake);
  return true;
}

// Work behind a program that may wait on a feed does not count, unless it is already on a stream
// of its own.
RequestRef Tracker::OldestThatWillEnd() {
  bool behind_feed = false;
  for (const RequestRef& request : running_.Unfinished()) {
    behind_feed |= request->may_wait_on_feeds();
    if (!behind_feed || request->AnyJob([](const Job& job) {
          return job.lane != Lane::kCompute &&
                 (job.event->stream() != nullptr || (job.needs.empty() && job.follows.empty()));
        })) {
      return request;
    }
  }
  return nullptr;
}

absl::Status Tracker::OutOfMemory(const Admission::Shortage& shortage) const {
  const Allocator& allocator = *shortage.allocator;
  const std::string largest = ledger_.handles.DescribeLargest(allocator);
  return ResourceExhausted("out of ", Name(allocator.kind()), " memory on replica ",
                           ledger_.fleet.numbering.NumberOf(shortage.replica),
                           ": the request needs at least ", shortage.bytes, " bytes, with ",
                           allocator.in_use(), " in use and a limit of ", allocator.limit(),
                           largest.empty() ? "" : ". The largest live values: ", largest);
}

}  // namespace chorus
