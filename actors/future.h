#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <atomic>
#include <memory>

namespace chorus {
namespace detail {

/// Tells whether the process has forked since it was made. A child has its parent's memory but none
/// of its threads, so what the parent started never ends there.
class ForkMark {
 public:
  bool inherited() const { return depth_ != Depth(); }

 private:
  static int Depth();

  int depth_ = Depth();
};

absl::Status InheritedRuntime();

class Signal {
 public:
  void Set();
  bool Wait(absl::Duration timeout) const;
  /// Whether it will never be set, since this is a forked child.
  bool orphaned() const { return mark_.inherited() && !set_; }

 private:
  std::atomic<bool> set_ = false;
  ForkMark mark_;
};

template <class T>
struct FutureState {
  Signal ready;
  absl::StatusOr<T> result;
};

}  // namespace detail

/// The answer to a Client's request, which always comes. Dropping it does not stop the work.
/// One that has been moved from is ready, and its answer is FailedPrecondition.
template <class T>
class Future {
 public:
  explicit Future(std::shared_ptr<const detail::FutureState<T>> state) : state_(std::move(state)) {}

  /// Blocks until the answer has come.
  absl::StatusOr<T> Get() const {
    if (state_ == nullptr) return absl::FailedPreconditionError("the future has been moved from");
    if (state_->ready.orphaned()) return detail::InheritedRuntime();
    Wait(absl::InfiniteDuration());
    return state_->result;
  }
  /// Whether the answer has come within `timeout`.
  bool Wait(absl::Duration timeout) const {
    return state_ == nullptr || state_->ready.Wait(timeout);
  }
  bool ready() const { return Wait(absl::ZeroDuration()); }

 private:
  std::shared_ptr<const detail::FutureState<T>> state_;
};

}  // namespace chorus
