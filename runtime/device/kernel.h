#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "chorus/runtime/core/shape.h"
#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/memory.h"

namespace chorus {

/// One array or token in device memory, with sub-byte elements packed. It is row-major unless a
/// custom call asked for another layout, which `shape` then has.
struct KernelBuffer {
  const Shape* shape = nullptr;
  DeviceMemory memory;

  /// The elements, up to the bounds of a dynamic array. On CUDA this is a device address.
  template <class T>
  std::span<T> as() const {
    const int64_t bytes = (shape->element_count() * BitWidth(shape->type()) + 7) / 8;
    return {static_cast<T*>(memory.address), static_cast<size_t>(bytes) / sizeof(T)};
  }
};

/// What a kernel is given. Nothing in it outlives the call.
struct KernelCall {
  /// The leaves of the arguments, which the kernel only reads unless an output aliases them.
  std::span<const KernelBuffer> inputs;
  /// The leaves of the result, which the kernel fills.
  std::span<const KernelBuffer> outputs;
  /// A custom-call's backend_config, or the `config` of the request that loaded the kernel.
  std::string_view config;
  int replica = 0;
  int replica_count = 1;
  /// On CUDA, the CUstream to launch on, with its context current. Null on the host.
  void* stream = nullptr;
  /// A long kernel polls this and returns its status.
  const Cancellation* cancellation = nullptr;
};

/// The application's own computation. It is called on each replica's compute stream, so from
/// several threads at once. An error or an exception fails that execution and nothing else.
using Kernel = std::function<absl::Status(const KernelCall&)>;

/// Kernels by name, as in `custom_call_target`.
using KernelRegistry = std::map<std::string, Kernel, std::less<>>;

}  // namespace chorus
