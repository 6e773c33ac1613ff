#include "chorus/runtime/collective/gloo/endpoint.h"

#include <absl/cleanup/cleanup.h>

#include "chorus/runtime/device/wait.h"

namespace chorus::mesh {
namespace {

// A peer that stalls in an older launch waits until it is cancelled.
constexpr size_t kRememberedLaunches = 1 << 14;

}  // namespace

void Endpoint::Begin(uint64_t launch, const Cancellation& cancellation,
                     const CollectiveCall& call) {
  if (launch != position_.launch)
    position_ = {.launch = launch, .progress = std::vector<PeerProgress>(options.replicas)};
  cancellation_ = &cancellation;
  position_.collective = call.name();
  const uint64_t fingerprint = call.Fingerprint();
  for (const int peer : call.group)
    position_.progress[peer] = {position_.progress[peer].calls + 1, 0, fingerprint};
}

void Endpoint::End(uint64_t launch, bool succeeded) {
  if (succeeded) successes_.Push(launch == position_.launch ? position_ : Position{launch});
  CollectMail();
  mail_.erase(mail_.begin(), mail_.lower_bound({launch + 1, ""}));
}

void Endpoint::Send(int peer, std::string topic, std::span<const std::byte> bytes) {
  options.send({launch(), replica, peer, std::move(topic), HostBuffer::CopyOf(bytes).value()});
}

void Endpoint::CollectMail() {
  inbox_.Drain([&](PeerMessage& message) {
    mail_[{message.launch, std::move(message.topic)}] = std::move(message.bytes);
  });
}

bool Endpoint::HasAny(const std::string& prefix) {
  CollectMail();
  const auto next = mail_.lower_bound({launch(), prefix});
  return next != mail_.end() && next->first.first == launch() &&
         next->first.second.starts_with(prefix);
}

std::optional<HostBuffer> Endpoint::Take(const std::string& topic) {
  CollectMail();
  const auto entry = mail_.extract({launch(), topic});
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

void Endpoint::Await(int peer, int64_t transfer,
                     std::shared_ptr<gloo::transport::UnboundBuffer> buffer,
                     absl::FunctionRef<bool()> attempt) {
  const bool on_mail = buffer == nullptr;
  waiting_ = std::make_shared<Position>(Position{launch(), position_.collective, position_.progress,
                                                 peer, transfer, std::move(buffer)});
  const absl::Cleanup stop_waiting = [&] { waiting_.store(nullptr); };
  while (true) {
    ThrowIfError(cancellation_->status());
    const size_t seen = mail_.size();
    if (attempt()) return;
    // An attempt may have taken mail in after it looked for its own, which calls for another.
    if (on_mail && seen == mail_.size())
      WaitUntil(this, *cancellation_, [&] { return !inbox_.empty(); });
  }
}

void Endpoint::CollectSuccesses() {
  successes_.Drain([&](Position& end) { succeeded_[end.launch] = std::move(end); });
  while (succeeded_.size() > kRememberedLaunches) succeeded_.erase(succeeded_.begin());
}

void Endpoint::Poll() {
  CollectSuccesses();
  const std::shared_ptr<const Position> now = waiting();
  if (now == nullptr) return;
  if (now->buffer != nullptr) {
    now->buffer->abortWaitRecv();
    now->buffer->abortWaitSend();
  }
  polls_ = std::exchange(polled_, now).lock() == now ? polls_ + 1 : 0;
  // A wait is reported once it has lasted two polls, and then at every tenth.
  if (polls_ % 10 != 2 || now->peer == replica) return;
  PeerProgress stall = now->progress[now->peer];
  // Messages may queue behind others for any time, and their carrier notices a broken connection.
  stall.transfers = now->buffer != nullptr ? now->transfer : 0;
  options.send({now->launch, replica, now->peer, now->collective, {}, stall});
}

void Endpoint::Deliver(PeerMessage message, TimePoint now) {
  if (!message.stall) {
    inbox_.Push(std::move(message));
    Wake(this);
  } else if (absl::Status verdict = Judge(message, now); !verdict.ok()) {
    options.send({message.launch, replica, message.from, {}, {}, {}, std::move(verdict)});
  }
}

absl::Status Endpoint::Judge(const PeerMessage& stall, TimePoint now) {
  CollectSuccesses();
  const std::shared_ptr<const Position> present = waiting();
  const auto past = succeeded_.find(stall.launch);
  const Position* const own = past != succeeded_.end() ? &past->second : present.get();
  if (own == nullptr || own->launch != stall.launch) return absl::OkStatus();
  const PeerProgress ours = own->progress.empty() ? PeerProgress() : own->progress[stall.from];
  const PeerProgress& theirs = *stall.stall;
  if (past != succeeded_.end() && ours.calls < theirs.calls) {
    return FailedPrecondition("replica ", replica, " finished without joining the ", stall.topic,
                              " that replica ", stall.from, " has reached");
  }
  if (ours.calls == theirs.calls && ours.fingerprint != theirs.fingerprint) {
    return FailedPrecondition("replicas ", stall.from, " and ", replica,
                              " have reached different collectives: ", stall.topic,
                              " and another, or other sizes or groups");
  }
  if (theirs.transfers == 0 || ours < theirs) return absl::OkStatus();
  auto& [launch, progress, since] = overdue_[stall.from];
  if (launch != stall.launch || progress != theirs)
    overdue_[stall.from] = {stall.launch, theirs, now};
  if (absl::FromChrono(now - since) < options.silence_limit) return absl::OkStatus();
  return Unavailable(stall.topic, ": the connection between replicas ", stall.from, " and ",
                     replica, " has carried nothing for ",
                     absl::FormatDuration(options.silence_limit));
}

}  // namespace chorus::mesh
