#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <chrono>

#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {

/// Pauses between polls of something that cannot wake us.
///
/// Whoever waits for a device idles it for as long as a poll comes late. So for the first second a
/// pause is too short for WaitUntil to sleep in. A longer wait gives its core back, and gets at
/// most a thousandth longer.
class Backoff {
 public:
  static absl::Duration PauseAfter(absl::Duration waited) {
    return waited < absl::Seconds(1) ? absl::Microseconds(2) : absl::Milliseconds(1);
  }

  absl::Duration Next() const { return PauseAfter(absl::FromChrono(Clock::now() - start_)); }
  void Reset() { start_ = Clock::now(); }

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point start_ = Clock::now();
};

/// Returns once `poll` has returned true. It must go on doing so, and must not wait.
inline void PollUntil(absl::FunctionRef<bool()> poll) {
  Backoff backoff;
  while (!WaitUntil(&backoff, poll, backoff.Next())) {
  }
}

}  // namespace chorus::cuda
