#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "chorus/runtime/cuda/driver.h"

namespace chorus::cuda {

/// What the driver says of a device without making a context.
struct DeviceProperties {
  static absl::StatusOr<DeviceProperties> Query(const Driver& driver, int ordinal);

  int ordinal = 0;
  CUdevice device = 0;
  std::string name;
  int64_t memory_bytes = 0;
  /// 90 for sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  bool memory_pools = false;
  /// Managed memory that may exceed the card's, and that the host may touch while kernels run.
  bool unified_memory = false;
};

/// A share of a device's primary context, and the record of its loss. Safe on any thread.
///
/// The application may use the same context, so it is never reset or reconfigured, and is current
/// only between a push and its pop. For that long the thread's capture mode is relaxed too, or else
/// queries, frees and allocations would fail, and spoil a graph that the application is capturing.
class Context {
 public:
  static absl::StatusOr<std::shared_ptr<Context>> Retain(const Driver& driver,
                                                         DeviceProperties properties);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  const Driver& driver() const { return driver_; }
  const DeviceProperties& properties() const { return properties_; }
  CUcontext handle() const { return handle_; }

  /// The status of a call made in this context. A sticky error marks the device lost, and every
  /// failure from then on gives that first error.
  absl::Status Check(CUresult result, std::string_view action);
  /// Marks the device lost, unless it already is, and returns the first cause.
  absl::Status Lose(const absl::Status& cause);
  absl::Status health() const;

  /// Fails on a lost device. Pop() is called only after success.
  absl::Status Push();
  void Pop();
  /// Runs `work` between Push() and Pop().
  absl::Status Run(absl::FunctionRef<absl::Status()> work);
  /// As Run(), in a DeviceWait, for work that may wait for the whole device: allocating outside a
  /// pool, loading code, or starting a library.
  absl::Status RunBlocking(absl::FunctionRef<absl::Status()> work);
  /// Runs `work`, which ends or releases something, with the context current even if the device
  /// is lost. If the context cannot be entered at all, the device is marked lost instead.
  void Clean(absl::FunctionRef<void()> work);

 private:
  Context(const Driver& driver, DeviceProperties properties, CUcontext handle)
      : driver_(driver), properties_(std::move(properties)), handle_(handle) {}

  const Driver driver_;
  const DeviceProperties properties_;
  const CUcontext handle_;
  std::atomic<const absl::Status*> loss_ = nullptr;  // Owned.
};

}  // namespace chorus::cuda
