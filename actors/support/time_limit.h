#pragma once

#include <chrono>

#include "chorus/actors/client.h"
#include "chorus/runtime/core/status.h"

namespace chorus {

/// Spends one timeout over several requests.
class TimeLimit {
 public:
  explicit TimeLimit(const Control& control) : control_(control) {}

  template <class Request>
  absl::StatusOr<typename Request::Reply> Call(Client& client, Request request) const {
    request.control = control_;
    request.control.timeout -= absl::FromChrono(Clock::now() - start_);
    // The service would say that it had passed before the call began.
    if (request.control.timeout <= absl::ZeroDuration())
      return DeadlineExceeded("the timeout has passed");
    return client.Call(std::move(request));
  }

 private:
  using Clock = std::chrono::steady_clock;

  const Control control_;
  const Clock::time_point start_ = Clock::now();
};

}  // namespace chorus
