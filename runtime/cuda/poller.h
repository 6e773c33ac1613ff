#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "chorus/runtime/cuda/cuda_fence.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus::cuda {

/// Turns the completion of one GPU's events into callbacks.
///
/// It polls, because the driver drops host functions after an error. It asks only about the oldest
/// watched fence of each stream, and sleeps when it watches none. See Backoff for how often it
/// asks.
class Poller {
 public:
  using Callback = std::function<void(absl::Status)>;

  /// Any thread.
  void Watch(std::shared_ptr<CudaFence> fence, Callback callback);
  /// Blocks until the callbacks of the fences that have been reached are run and destroyed, unless
  /// it is called by one of them. Needs a thread in Run().
  void Flush();
  /// Makes Run() return once nothing is watched. Any thread.
  void Stop();
  bool stopped() const { return stopped_.load(); }

  /// The body of the poller's thread.
  void Run();

 private:
  struct Watched {
    /// Null for a flush.
    std::shared_ptr<CudaFence> fence;
    Callback callback;
  };

  /// Asks about each stream, and runs the callbacks that are due. True if there were any.
  bool PollStreams();

  MpscQueue<Watched> inbox_;
  std::atomic<bool> stopped_ = false;
  std::map<CUstream, std::multimap<uint64_t, Watched>> streams_;
};

}  // namespace chorus::cuda
