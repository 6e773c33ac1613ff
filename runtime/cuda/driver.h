#pragma once

#include <absl/status/statusor.h>
#include <cuda.h>
#include <cudaTypedefs.h>

#include <string>
#include <string_view>

// The driver functions that Chorus calls, without their "cu". Each is pinned to the version that
// introduced the signature we use, since the driver picks a signature by version.
#define CHORUS_CUDA_DRIVER_FUNCTIONS(X)     \
  X(Init, 2000)                             \
  X(GetErrorName, 6000)                     \
  X(GetErrorString, 6000)                   \
  X(DeviceGet, 2000)                        \
  X(DeviceGetCount, 2000)                   \
  X(DeviceGetName, 2000)                    \
  X(DeviceGetUuid, 11040)                   \
  X(DeviceTotalMem, 3020)                   \
  X(DeviceGetAttribute, 2000)               \
  X(DeviceCanAccessPeer, 4000)              \
  X(DevicePrimaryCtxRetain, 7000)           \
  X(DevicePrimaryCtxRelease, 11000)         \
  X(CtxPushCurrent, 4000)                   \
  X(CtxPopCurrent, 4000)                    \
  X(StreamCreate, 2000)                     \
  X(StreamDestroy, 4000)                    \
  X(StreamWaitEvent, 3020)                  \
  X(StreamSynchronize, 2000)                \
  X(ThreadExchangeStreamCaptureMode, 10010) \
  X(EventCreate, 2000)                      \
  X(EventDestroy, 4000)                     \
  X(EventRecord, 2000)                      \
  X(EventQuery, 2000)                       \
  X(EventSynchronize, 2000)                 \
  X(MemGetInfo, 3020)                       \
  X(MemAlloc, 3020)                         \
  X(MemAllocManaged, 6000)                  \
  X(MemFree, 3020)                          \
  X(MemHostAlloc, 2020)                     \
  X(MemFreeHost, 2000)                      \
  X(MemPoolCreate, 11020)                   \
  X(MemPoolDestroy, 11020)                  \
  X(MemPoolSetAttribute, 11020)             \
  X(MemPoolSetAccess, 11020)                \
  X(MemPoolTrimTo, 11020)                   \
  X(MemAllocFromPoolAsync, 11020)           \
  X(MemFreeAsync, 11020)                    \
  X(PointerGetAttribute, 4000)              \
  X(MemcpyAsync, 4000)                      \
  X(MemcpyPeerAsync, 4000)                  \
  X(MemsetD8Async, 3020)                    \
  X(MemPrefetchAsync, 12020)                \
  X(MemAdvise, 12020)                       \
  X(ModuleLoadDataEx, 2010)                 \
  X(ModuleUnload, 2000)                     \
  X(ModuleGetFunction, 2000)                \
  X(FuncLoad, 12040)                        \
  X(LaunchKernel, 4000)                     \
  X(GraphCreate, 10000)                     \
  X(GraphAddKernelNode, 12000)              \
  X(GraphExecKernelNodeSetParams, 12000)    \
  X(GraphInstantiateWithFlags, 11040)       \
  X(GraphLaunch, 10000)                     \
  X(GraphDestroy, 10000)                    \
  X(GraphExecDestroy, 10000)

namespace chorus::cuda {

/// The entry points of libcuda.so.1.
struct Driver {
  /// The driver, initialised; or Unavailable with the reason that it cannot be used.
  static absl::StatusOr<Driver> Open();

  /// The one conversion of a driver's result. The message starts with `action`.
  absl::Status ToStatus(CUresult result, std::string_view action) const;

#define CHORUS_DECLARE(name, version) PFN_cu##name##_v##version name = nullptr;
  CHORUS_CUDA_DRIVER_FUNCTIONS(CHORUS_DECLARE)
#undef CHORUS_DECLARE
};

/// Whether `result` means that its context can run nothing more.
bool IsSticky(CUresult result);

inline CUdeviceptr ToDevicePointer(const void* address) {
  return reinterpret_cast<CUdeviceptr>(address);
}

}  // namespace chorus::cuda
