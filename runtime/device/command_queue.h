#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <functional>
#include <memory>

#include "chorus/runtime/device/memory.h"

namespace chorus {

class Executor;

/// A point in a command queue, always already recorded. Safe on any thread.
class Fence {
 public:
  virtual ~Fence() = default;

  /// Blocks, in WaitUntil, until the commands before the fence have ended.
  virtual absl::Status Wait() = 0;
  /// Calls `callback` exactly once when they have, also if the device is lost. The callback runs
  /// on this thread or one of the platform's; it must not block, and may release memory.
  virtual void OnDone(std::function<void(absl::Status)> callback) = 0;
};
using FenceRef = std::shared_ptr<Fence>;

/// A device's in-order queue of commands, such as a CUDA stream.
///
/// One thread at a time issues commands, between Enter() and Leave(); that is the job of a
/// Stream. A command may end after its call returns, so its memory must stay valid until a later
/// fence. Empty ranges are allowed everywhere.
class CommandQueue {
 public:
  virtual ~CommandQueue() = default;

  virtual Executor& executor() = 0;
  /// The CUstream on CUDA; null on the host.
  virtual void* native_handle() = 0;

  /// Makes the device current on this thread until Leave(), which is called only after success.
  virtual absl::Status Enter() = 0;
  virtual void Leave() = 0;

  /// Host memory is pinned, unless the executor says that it is host_addressable.
  virtual absl::Status CopyToDevice(const void* from, DeviceMemory to) = 0;
  virtual absl::Status CopyToHost(DeviceMemory from, void* to) = 0;
  /// Copies `from.size` bytes between ranges that do not overlap.
  virtual absl::Status Copy(DeviceMemory from, DeviceMemory to) = 0;
  /// As Copy, from the memory of another executor of the same platform.
  virtual absl::Status CopyFromPeer(Executor& peer, DeviceMemory from, DeviceMemory to) = 0;
  virtual absl::Status Fill(DeviceMemory memory, uint8_t value) = 0;
  virtual absl::Status Advise(DeviceMemory unified, MemoryAdvice advice) = 0;

  /// A fence after the commands so far, or null if they have all ended.
  virtual absl::StatusOr<FenceRef> Record() = 0;
  /// Orders later commands after `fence`, which may come from any queue of the platform.
  virtual absl::Status WaitFor(Fence& fence) = 0;
  /// Blocks until the commands so far have ended. Even after an error, none is still running.
  virtual absl::Status Synchronize() = 0;
};

}  // namespace chorus
