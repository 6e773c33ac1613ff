#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <memory>
#include <string>

#include "chorus/runtime/device/command_queue.h"
#include "chorus/runtime/device/memory.h"

namespace chorus {

struct ExecutorInfo {
  /// "host" or "cuda".
  std::string platform;
  /// The position among the executors of one CreateExecutors call. A clone has the same.
  int index = 0;
  /// The physical device. Several executors may share one.
  int ordinal = 0;
  /// The default limit on this executor's device memory.
  int64_t memory_bytes = 0;
  /// How many threads a host kernel may use.
  int threads = 1;
  /// Whether the host may touch device memory, and commands end before their calls return.
  bool host_addressable = false;
  bool unified_memory = false;
};

/// One replica's access to a device. Safe on any thread.
class Executor {
 public:
  virtual ~Executor() = default;

  virtual const ExecutorInfo& info() const = 0;

  /// A new executor for the same device and index, as a device makes when it is reset. Programs
  /// and collectives that were made for this executor also work with it. Never blocks.
  virtual std::shared_ptr<Executor> Clone() const = 0;

  /// At least one byte, aligned to 64 and usable on every queue at once. May block. Fails with
  /// ResourceExhausted, or Unimplemented for a kind that the device lacks; never gives null.
  virtual absl::StatusOr<void*> Allocate(MemoryKind kind, int64_t size) = 0;
  /// Frees memory that no command uses any more. Never blocks.
  virtual void Free(MemoryKind kind, void* address, int64_t size) = 0;

  /// May block. The executor must outlive the queue and its fences' callbacks.
  virtual absl::StatusOr<std::unique_ptr<CommandQueue>> CreateQueue() = 0;

  /// OK, or the first error that ruined the device for good. Never blocks.
  virtual absl::Status health() const = 0;
};

}  // namespace chorus
