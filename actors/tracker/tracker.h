#pragma once

#include <deque>
#include <functional>

#include "chorus/actors/tracker/admission.h"

namespace chorus {

/// The allocation tracker's state: it admits submissions in order, and sends their jobs to the
/// devices in that same order.
///
/// One that is short of memory waits, with all behind it, while running work may still free enough.
class Tracker {
 public:
  /// What the tracker needs of its actor.
  struct Hooks {
    std::function<void(JobRef)> dispatch;
    /// These two are safe on any thread.
    std::function<void(Submission)> submit_later;
    std::function<void()> wake;
    std::function<TimePoint()> now;
    std::function<void(TimePoint)> set_alarm;
  };

  Tracker(Fleet& fleet, Hooks hooks)
      : hooks_(std::move(hooks)), ledger_{fleet, hooks_.submit_later} {}
  Tracker(const Tracker&) = delete;
  Tracker& operator=(const Tracker&) = delete;
  ~Tracker();

  void Submit(Submission submission);
  /// Tries the waiting submissions again.
  void Resume();
  /// Makes the values that exist now report `cause` on `replica`.
  void LoseDevice(int replica, absl::Status cause);

 private:
  /// False if the submission must wait.
  bool Process(Submission& submission);
  std::optional<Admission::Shortage> TryAdmit(Submission& submission);
  bool WaitForMemory(const Admission::Shortage& shortage, Request& request);
  RequestRef OldestThatWillEnd();
  absl::Status OutOfMemory(const Admission::Shortage& shortage) const;

  const Hooks hooks_;
  Ledger ledger_;
  RequestList running_;
  std::deque<Submission> waiting_;
  std::optional<TimePoint> patience_;  // When the first of `waiting_` gives up.
};

}  // namespace chorus
