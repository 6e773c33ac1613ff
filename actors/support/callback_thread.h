#pragma once

#include <atomic>
#include <coroutine>
#include <memory>

#include "chorus/actors/future.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus::detail {

/// Resumes what waits for one client's requests, so that the application's code never runs on the
/// runtime's own threads. Safe on any thread.
///
/// Its thread lives for as long as `expected_` is above 0: whoever raises that from 0 starts one,
/// and the thread that lowers it to 0 ends. So at most one ever takes from the queue.
class CallbackThread : public std::enable_shared_from_this<CallbackThread> {
 public:
  static bool IsCurrentThreadOne();

  /// Promises one Resume(). False if there is no thread and none can be made.
  bool Expect();
  void Resume(std::coroutine_handle<> coroutine);
  /// Blocks until nothing is expected, unless it is called on the thread itself.
  void AwaitIdle() const;

 private:
  void Run();

  const ForkMark mark_;
  std::atomic<int64_t> expected_ = 0;
  MpscQueue<std::coroutine_handle<>> queue_;
};

}  // namespace chorus::detail
