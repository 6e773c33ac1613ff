#pragma once

#include <absl/status/status.h>

#include <chrono>
#include <memory>
#include <variant>

#include "chorus/messages/requests.h"

namespace chorus {

class Request;

using ReplyValue = detail::Replies::Apply<std::variant>;

/// The duty to answer one request, which any thread may discharge. Only the first answer is sent,
/// and dropping it unanswered sends Unavailable, so no sender waits for ever.
class Reply {
 public:
  virtual ~Reply() = default;

  virtual void Send(ReplyValue value) = 0;
  virtual void Fail(const absl::Status& error) = 0;
  /// Shows the request that now has this duty, before the tracker sees it.
  virtual void Attach(const std::shared_ptr<Request>& /*request*/) {}

  /// Sends Done, or the error.
  void Finish(const absl::Status& status) { status.ok() ? Send(Done()) : Fail(status); }
};
using ReplyPtr = std::unique_ptr<Reply>;

/// Identifies a live client actor.
using ClientId = uintptr_t;
/// Stands for anonymous senders, and owns what nobody else does.
inline constexpr ClientId kNoClient = 0;

/// On the actor system's clock, which tests replace.
using TimePoint = std::chrono::steady_clock::time_point;
inline constexpr TimePoint kNever = TimePoint::max();

inline TimePoint After(TimePoint now, absl::Duration timeout) {
  if (timeout > absl::Hours(24 * 365)) return kNever;
  return now + absl::ToChronoNanoseconds(std::max(timeout, absl::ZeroDuration()));
}

/// Who asked, and what can stop their request.
struct Caller {
  /// Whether `cancel`, sent by `sender`, is meant for this request.
  bool MatchedBy(const Cancel& cancel, ClientId sender) const {
    return cancel.ticket.id != 0 ? ticket == cancel.ticket
                                 : client == sender && sender != kNoClient;
  }

  ClientId client = kNoClient;
  Ticket ticket;
  TimePoint deadline = kNever;
};

inline absl::Status RuntimeStopped() { return absl::UnavailableError("the runtime has shut down"); }
inline absl::Status CancelledByShutdown() {
  return absl::CancelledError("the runtime is shutting down");
}
inline absl::Status CancelledOnRequest() {
  return absl::CancelledError("the request was cancelled");
}
inline absl::Status ClientEnded() {
  return absl::CancelledError("the client that made the request has ended");
}

}  // namespace chorus
