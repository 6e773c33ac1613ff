// The driver's calls on devices and contexts.

#include <cstdio>
#include <cstring>

#include "tests/cuda_stand_in/machine.h"

namespace chorus::stand_in {
namespace {

int Attribute(CUdevice_attribute attribute) {
  const Options& options = TheMachine().options;
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return options.architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return options.architecture % 10;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 4;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
      return options.memory_pools;
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
      return options.managed_memory;
    default:
      throw Failure{CUDA_ERROR_INVALID_VALUE, Text("the stand-in lacks attribute ", attribute)};
  }
}

// The last release resets the context, which destroys whatever is left in it.
void ResetContext(Device& device) {
  Machine& machine = TheMachine();
  Drain(device);
  for (const std::string& what : Inventory(&device)) {
    ReportViolation("cuDevicePrimaryCtxRelease", Text("leak: ", what));
  }
  std::erase_if(machine.resources,
                [&](const auto& entry) { return entry.second->device == &device; });
  std::vector<uint64_t> addresses;
  for (const auto& [address, allocation] : machine.memory.allocations()) {
    if (allocation.device == device.ordinal) addresses.push_back(address);
  }
  for (const uint64_t address : addresses) machine.memory.Free(address);
  device.bytes_in_use = 0;
  device.managed_bytes = 0;
}

struct ErrorText {
  CUresult error;
  const char* name;
  const char* description;
};

CUresult Describe(CUresult error, const char* ErrorText::* field, const char** text) {
#define ERROR_TEXT(name, description) {name, #name, description}
  static constexpr ErrorText kTexts[] = {
      ERROR_TEXT(CUDA_SUCCESS, "no error"),
      ERROR_TEXT(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
      ERROR_TEXT(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
      ERROR_TEXT(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
      ERROR_TEXT(CUDA_ERROR_INVALID_PTX, "the PTX does not compile"),
      ERROR_TEXT(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
      ERROR_TEXT(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
      ERROR_TEXT(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
      ERROR_TEXT(CUDA_ERROR_LAUNCH_FAILED, "a kernel failed"),
      ERROR_TEXT(CUDA_ERROR_UNKNOWN, "unknown error")};
#undef ERROR_TEXT
  *text = nullptr;
  for (const ErrorText& known : kTexts) {
    if (known.error == error) *text = known.*field;
  }
  return *text == nullptr ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuGetErrorName(CUresult error, const char** text) {
  return Describe(error, &ErrorText::name, text);
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  return Describe(error, &ErrorText::description, text);
}

CUresult cuDriverGetVersion(int* version) {
  return Call("cuDriverGetVersion", kBeforeInit,
              [&] { *version = TheMachine().options.driver_version; });
}

CUresult cuInit(unsigned flags) {
  return Call("cuInit", kBeforeInit, [&] {
    Require(flags == 0, "the flags must be 0");
    if (TheMachine().options.devices == 0) throw Failure{CUDA_ERROR_NO_DEVICE};
    TheMachine().initialized = true;
  });
}

CUresult cuDeviceGetCount(int* count) {
  return Call("cuDeviceGetCount", kNoContext, [&] { *count = TheMachine().options.devices; });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return Call("cuDeviceGet", kNoContext, [&] { *device = DeviceAt(ordinal).ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return Call("cuDeviceGetName", kNoContext,
              [&] { std::snprintf(name, length, "CUDA stand-in %d", DeviceAt(device).ordinal); });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return Call("cuDeviceGetUuid", kNoContext, [&] {
    const uint64_t identity = IdentityOf(DeviceAt(device));
    *uuid = {};
    std::memcpy(uuid->bytes, &identity, sizeof identity);
  });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return Call("cuDeviceTotalMem", kNoContext, [&] {
    DeviceAt(device);
    *bytes = TheMachine().options.device_bytes;
  });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return Call("cuDeviceGetAttribute", kNoContext, [&] {
    DeviceAt(device);
    *value = Attribute(attribute);
  });
}

// The devices are linked in pairs.
CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  return Call("cuDeviceCanAccessPeer", kNoContext,
              [&] { *can = (DeviceAt(device).ordinal ^ DeviceAt(peer).ordinal) == 1; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice ordinal) {
  return Call("cuDevicePrimaryCtxRetain", kBlocks, [&] {
    Device& device = DeviceAt(ordinal);
    if (device.error != CUDA_SUCCESS) throw Failure{device.error};
    ++device.retains;
    *context = reinterpret_cast<CUcontext>(&device);
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return Call("cuDevicePrimaryCtxRelease", kReleases, [&] {
    Device& device = DeviceAt(ordinal);
    Require(device.retains > 0, "the context is not retained");
    if (--device.retains == 0) ResetContext(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return Call("cuCtxPushCurrent", kNoContext,
              [&] { ContextStack().push_back(&DeviceOf(context)); });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return Call("cuCtxPopCurrent", kReleases, [&] {
    if (ContextStack().empty()) throw Failure{CUDA_ERROR_INVALID_CONTEXT, "a pop without a push"};
    if (context != nullptr) *context = reinterpret_cast<CUcontext>(ContextStack().back());
    ContextStack().pop_back();
  });
}

CUresult cuCtxSynchronize() {
  return Call("cuCtxSynchronize", kContext | kBlocks, [&] {
    SynchronizeContext(CurrentDevice());
    if (CurrentDevice().error != CUDA_SUCCESS) throw Failure{CurrentDevice().error};
  });
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return Call("cuCtxGetCurrent", kNoContext, [&] {
    *context =
        ContextStack().empty() ? nullptr : reinterpret_cast<CUcontext>(ContextStack().back());
  });
}

}  // extern "C"
}  // namespace chorus::stand_in
