#pragma once

// NCCL launches a group's kernels one GPU after another, and each waits for the rest. A free, a
// pinned allocation or a module load between two launches waits for the first kernel, and in some
// drivers holds up the second for good. So a process never does both at once. Launches do not wait
// for each other, and nor do the calls that wait for a device.

#include <absl/status/status.h>

#include "chorus/runtime/device/cancellation.h"

namespace chorus::cuda {

class Context;

/// While this lives, NCCL's kernels may be launched. Its thread must make no DeviceWait meanwhile.
class LaunchWindow {
 public:
  /// Blocks until no DeviceWait lives, or `cancellation` is set.
  explicit LaunchWindow(const Cancellation& cancellation);
  ~LaunchWindow();
  LaunchWindow(const LaunchWindow&) = delete;
  LaunchWindow& operator=(const LaunchWindow&) = delete;

  /// OK, or the cause of the cancellation, in which case nothing may be launched.
  const absl::Status& status() const { return status_; }

 private:
  absl::Status status_;
};

/// While this lives, calls that wait for all of a device's work may be made.
class DeviceWait {
 public:
  /// Blocks until no LaunchWindow lives, or `context` is lost. Nothing waits for a lost device, and
  /// its deferred deleter must stay free to abort the kernels that other devices are stuck in.
  explicit DeviceWait(const Context& context);
  ~DeviceWait();
  DeviceWait(const DeviceWait&) = delete;
  DeviceWait& operator=(const DeviceWait&) = delete;

  /// Called after a context has been lost.
  static void NoteLoss();

 private:
  bool counted_ = false;
};

}  // namespace chorus::cuda
