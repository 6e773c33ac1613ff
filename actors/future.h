#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <memory>

namespace chorus {
namespace detail {

class Signal {
 public:
  void Set();
  bool Wait(absl::Duration timeout) const;

 private:
  std::atomic<bool> set_ = false;
};

template <class T>
struct FutureState {
  Signal ready;
  absl::StatusOr<T> result;
};

}  // namespace detail

/// The answer to a Client's request, which always comes. Dropping it does not stop the work.
template <class T>
class Future {
 public:
  explicit Future(std::shared_ptr<const detail::FutureState<T>> state) : state_(std::move(state)) {}

  /// Blocks until the answer has come.
  absl::StatusOr<T> Get() const {
    Wait(absl::InfiniteDuration());
    return state_->result;
  }
  /// Whether the answer has come within `timeout`.
  bool Wait(absl::Duration timeout) const { return state_->ready.Wait(timeout); }
  bool ready() const { return Wait(absl::ZeroDuration()); }

 private:
  std::shared_ptr<const detail::FutureState<T>> state_;
};

}  // namespace chorus
