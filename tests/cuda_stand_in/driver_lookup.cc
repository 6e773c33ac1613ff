// cuGetProcAddress, which picks a function's signature by the version that it is asked for.

#include <cudaTypedefs.h>

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

struct EntryPoint {
  std::string_view name;
  /// The version that introduced the signature which the stand-in implements. None of these has
  /// changed again up to CUDA 13.0.
  int since;
  void* address;
};

#define ENTRY(name, since) \
  {#name, since, reinterpret_cast<void*>(static_cast<PFN_##name##_v##since>(&name))}
const EntryPoint kEntryPoints[] = {
    ENTRY(cuCtxGetCurrent, 4000),
    ENTRY(cuCtxPopCurrent, 4000),
    ENTRY(cuCtxPushCurrent, 4000),
    ENTRY(cuDeviceCanAccessPeer, 4000),
    ENTRY(cuDeviceGet, 2000),
    ENTRY(cuDeviceGetAttribute, 2000),
    ENTRY(cuDeviceGetCount, 2000),
    ENTRY(cuDeviceGetName, 2000),
    ENTRY(cuDeviceGetUuid, 11040),
    ENTRY(cuDevicePrimaryCtxRelease, 11000),
    ENTRY(cuDevicePrimaryCtxRetain, 7000),
    ENTRY(cuDeviceTotalMem, 3020),
    ENTRY(cuDriverGetVersion, 2020),
    ENTRY(cuEventCreate, 2000),
    ENTRY(cuEventDestroy, 4000),
    ENTRY(cuEventQuery, 2000),
    ENTRY(cuEventRecord, 2000),
    ENTRY(cuEventSynchronize, 2000),
    ENTRY(cuFuncLoad, 12040),
    ENTRY(cuGetErrorName, 6000),
    ENTRY(cuGetErrorString, 6000),
    ENTRY(cuGraphAddKernelNode, 12000),
    ENTRY(cuGraphCreate, 10000),
    ENTRY(cuGraphDestroy, 10000),
    ENTRY(cuGraphExecDestroy, 10000),
    ENTRY(cuGraphExecKernelNodeSetParams, 12000),
    ENTRY(cuGraphInstantiateWithFlags, 11040),
    ENTRY(cuGraphLaunch, 10000),
    ENTRY(cuInit, 2000),
    ENTRY(cuLaunchHostFunc, 10000),
    ENTRY(cuLaunchKernel, 4000),
    ENTRY(cuMemAdvise, 12020),
    ENTRY(cuMemAlloc, 3020),
    ENTRY(cuMemAllocFromPoolAsync, 11020),
    ENTRY(cuMemAllocManaged, 6000),
    ENTRY(cuMemFree, 3020),
    ENTRY(cuMemFreeAsync, 11020),
    ENTRY(cuMemFreeHost, 2000),
    ENTRY(cuMemGetInfo, 3020),
    ENTRY(cuMemHostAlloc, 2020),
    ENTRY(cuMemPoolCreate, 11020),
    ENTRY(cuMemPoolDestroy, 11020),
    ENTRY(cuMemPoolSetAccess, 11020),
    ENTRY(cuMemPoolSetAttribute, 11020),
    ENTRY(cuMemPoolTrimTo, 11020),
    ENTRY(cuMemPrefetchAsync, 12020),
    ENTRY(cuMemcpyAsync, 4000),
    ENTRY(cuMemcpyPeerAsync, 4000),
    ENTRY(cuMemsetD8Async, 3020),
    ENTRY(cuModuleGetFunction, 2000),
    ENTRY(cuModuleLoadDataEx, 2010),
    ENTRY(cuModuleUnload, 2000),
    ENTRY(cuPointerGetAttribute, 4000),
    ENTRY(cuStreamBeginCapture, 10010),
    ENTRY(cuStreamCreate, 2000),
    ENTRY(cuStreamDestroy, 4000),
    ENTRY(cuStreamEndCapture, 10000),
    ENTRY(cuStreamQuery, 2000),
    ENTRY(cuStreamSynchronize, 2000),
    ENTRY(cuStreamWaitEvent, 3020),
    ENTRY(cuThreadExchangeStreamCaptureMode, 10010),
};
#undef ENTRY

}  // namespace

extern "C" CUresult cuGetProcAddress(const char* name, void** address, int version,
                                     cuuint64_t flags, CUdriverProcAddressQueryResult* outcome) {
  return Call("cuGetProcAddress", kBeforeInit, [&] {
    *address = nullptr;
    if (version > TheMachine().options.driver_version) throw Failure{CUDA_ERROR_INVALID_VALUE};
    Require(flags != CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, "unexpected flags");
    for (const EntryPoint& entry : kEntryPoints) {
      if (entry.name != name) continue;
      Require(version >= entry.since, "that version selects an older signature");
      *address = entry.address;
    }
    if (outcome == nullptr) return;
    *outcome = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  });
}

}  // namespace chorus::stand_in
