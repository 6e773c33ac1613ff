#pragma once

#include <functional>
#include <map>

#include "chorus/actors/cluster/protocol.h"

namespace chorus::cluster {

/// One request to a cluster, from its arrival until its work has ended on every worker.
struct Task {
  /// One worker's call.
  struct Part {
    int worker = 0;
    bool accepted = false;
    bool ended = false;
    /// Its worker has been lost since it was sent, along with whatever it made.
    bool lost = false;
    absl::Status status;
    Answer answer;
  };
  /// A replica's latest report that it is waiting in a collective.
  struct Stall {
    TimePoint time;
    PeerNotice notice;
  };

  uint64_t id = 0;
  ReplyPtr reply;
  Caller caller;
  /// It has a Control, so it can be stopped. Those to the service count as unfinished.
  bool stoppable = false;
  std::optional<FeedId> feed;

  /// Called in the task's turn, to send its parts. An error, before any, is the answer.
  std::function<absl::Status(Task&)> start;

  // Set by `start`.

  CallMode mode = CallMode::kPlain;
  /// It is answered once every part has been accepted.
  bool early = false;
  /// It has been rehearsed, so nothing may keep a worker from accepting it.
  bool committed = false;
  /// Later tasks wait until this round of parts has ended.
  bool holds_others = false;
  /// Called if this round succeeds, to send another.
  std::function<absl::Status(Task&)> next_round;
  /// Makes the answer of a success. By default it is the first part's, or Done without any.
  std::function<absl::StatusOr<ReplyValue>(Task&)> conclude;
  /// Called when every part has ended, whatever the outcome.
  std::function<void(const Task&)> on_end;
  /// A part that fails does not fail the task.
  bool tolerant = false;

  // Progress.

  bool started = false;
  std::vector<Part> parts;
  /// The first answer of the round before.
  Answer earlier;
  /// The first failure of a part, and why the parts were told to stop.
  absl::Status status;
  absl::Status abort_cause;
  bool abort_deferred = false;
  bool on_feeds = false;
  /// It was accepted, but its answer waits for its end.
  bool paced = false;
  /// Its client has ended, so what it makes has no owner.
  bool orphaned = false;
  std::map<int, Stall> stalls;
};

inline std::vector<Handle> HandlesIn(const Answer& answer) {
  if (const auto* one = std::get_if<Handle>(&answer)) return {*one};
  const auto* several = std::get_if<Handles>(&answer);
  return several != nullptr ? several->handles : std::vector<Handle>();
}

}  // namespace chorus::cluster
