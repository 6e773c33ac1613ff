#include "chorus/actors/support/callback_thread.h"

#include <utility>

#include "chorus/runtime/core/thread.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::detail {
namespace {

thread_local const CallbackThread* current = nullptr;

}  // namespace

bool CallbackThread::IsCurrentThreadOne() { return current != nullptr; }

bool CallbackThread::Expect() {
  if (mark_.inherited()) return false;
  for (int64_t count = expected_; count > 0;) {
    if (expected_.compare_exchange_weak(count, count + 1)) return true;
  }
  // The count rises only once there is a thread, so that a failure strands nobody else.
  enum Role : uint8_t { kUndecided, kServes, kSpare };
  const auto role = std::make_shared<std::atomic<Role>>(kUndecided);
  absl::StatusOr<std::thread> thread = StartThread("callbacks", [self = shared_from_this(), role] {
    WaitUntil(role.get(), [&] { return *role != kUndecided; });
    if (*role == kServes) self->Run();
  });
  if (!thread.ok()) return false;
  thread->detach();
  *role = expected_++ == 0 ? kServes : kSpare;
  Wake(role.get());
  return true;
}

void CallbackThread::Resume(std::coroutine_handle<> coroutine) {
  queue_.Push(std::coroutine_handle<>(coroutine));
  Wake(&queue_);
}

void CallbackThread::Run() {
  current = this;
  for (int64_t resumed = 0; resumed == 0 || (expected_ -= std::exchange(resumed, 0)) > 0;) {
    WaitUntil(&queue_, [&] { return !queue_.empty(); });
    queue_.Drain([&](std::coroutine_handle<> coroutine) {
      coroutine.resume();
      ++resumed;
    });
  }
  Wake(&expected_);
}

void CallbackThread::AwaitIdle() const {
  if (current != this && expected_ > 0) WaitUntil(&expected_, [&] { return expected_ == 0; });
}

}  // namespace chorus::detail
