#pragma once

#include <absl/functional/function_ref.h>
#include <absl/time/time.h>

#include <algorithm>

#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {

/// Pauses between polls of something that cannot wake us. Each is a sixteenth of the wait so far,
/// within limits, which bounds both the delay that polling adds and the CPU time that it takes.
class Backoff {
 public:
  absl::Duration Next() {
    const absl::Duration pause =
        std::clamp(waited_ / 16, absl::Microseconds(2), absl::Milliseconds(2));
    waited_ += pause;
    return pause;
  }
  void Reset() { waited_ = absl::ZeroDuration(); }

 private:
  absl::Duration waited_;
};

/// Returns once `poll` has returned true. It must go on doing so, and must not wait.
inline void PollUntil(absl::FunctionRef<bool()> poll) {
  Backoff backoff;
  while (!WaitUntil(&backoff, poll, backoff.Next())) {
  }
}

}  // namespace chorus::cuda
