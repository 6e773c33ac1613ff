#include "chorus/runtime/cuda/context.h"

#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/launch_window.h"

namespace chorus::cuda {
namespace {

// How many calls of Relax() this thread has yet to undo, and the mode that the first one found.
thread_local int relaxations = 0;
thread_local CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_RELAXED;

void Relax(const Driver& driver) {
  if (relaxations++ > 0) return;
  own_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver.ThreadExchangeStreamCaptureMode(&own_mode);
}

void Unrelax(const Driver& driver) {
  // If the first exchange failed, it changed neither the thread's mode nor ours.
  if (--relaxations == 0 && own_mode != CU_STREAM_CAPTURE_MODE_RELAXED)
    driver.ThreadExchangeStreamCaptureMode(&own_mode);
}

}  // namespace

absl::StatusOr<DeviceProperties> DeviceProperties::Query(const Driver& driver, int ordinal) {
  DeviceProperties properties{.ordinal = ordinal};
  absl::Status status;
  const auto check = [&](CUresult result) {
    status.Update(driver.ToStatus(result, Cat("describing CUDA device ", ordinal)));
  };
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver.DeviceGetAttribute(&value, which, properties.device));
    return value;
  };
  check(driver.DeviceGet(&properties.device, ordinal));
  CHORUS_RETURN_IF_ERROR(status);

  char name[256] = {};
  check(driver.DeviceGetName(name, sizeof(name) - 1, properties.device));
  properties.name = name;
  size_t bytes = 0;
  check(driver.DeviceTotalMem(&bytes, properties.device));
  properties.memory_bytes = static_cast<int64_t>(bytes);
  properties.architecture = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  properties.architecture += attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  properties.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  properties.memory_pools = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) != 0;
  properties.unified_memory = attribute(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY) != 0 &&
                              attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0;
  CHORUS_RETURN_IF_ERROR(status);
  return properties;
}

absl::StatusOr<std::shared_ptr<Context>> Context::Retain(const Driver& driver,
                                                         DeviceProperties properties) {
  CUcontext handle = nullptr;
  Relax(driver);
  const CUresult result = driver.DevicePrimaryCtxRetain(&handle, properties.device);
  Unrelax(driver);
  CHORUS_RETURN_IF_ERROR(driver.ToStatus(result, Cat("opening CUDA device ", properties.ordinal)));
  return std::shared_ptr<Context>(new Context(driver, std::move(properties), handle));
}

Context::~Context() {
  const DeviceWait wait(*this);
  Relax(driver_);
  driver_.DevicePrimaryCtxRelease(properties_.device);
  Unrelax(driver_);
  delete loss_.load();
}

absl::Status Context::Check(CUresult result, std::string_view action) {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  CHORUS_RETURN_IF_ERROR(health());
  const absl::Status status = driver_.ToStatus(result, action);
  if (IsSticky(result)) return Lose(status);
  return WithContext(status, "CUDA device ", properties_.ordinal);
}

absl::Status Context::Lose(const absl::Status& cause) {
  const auto* loss = new absl::Status(
      Unavailable("CUDA device ", properties_.ordinal, " is lost: ", cause.message()));
  const absl::Status* none = nullptr;
  if (!loss_.compare_exchange_strong(none, loss)) delete loss;
  DeviceWait::NoteLoss();
  return health();
}

absl::Status Context::health() const {
  const absl::Status* loss = loss_.load(std::memory_order_acquire);
  return loss == nullptr ? absl::OkStatus() : *loss;
}

absl::Status Context::Push() {
  CHORUS_RETURN_IF_ERROR(health());
  CHORUS_RETURN_IF_ERROR(Check(driver_.CtxPushCurrent(handle_), "entering the context"));
  Relax(driver_);
  return absl::OkStatus();
}

void Context::Pop() {
  Unrelax(driver_);
  CUcontext popped = nullptr;
  driver_.CtxPopCurrent(&popped);
}

absl::Status Context::Run(absl::FunctionRef<absl::Status()> work) {
  CHORUS_RETURN_IF_ERROR(Push());
  absl::Status status = work();
  Pop();
  return status;
}

absl::Status Context::RunBlocking(absl::FunctionRef<absl::Status()> work) {
  const DeviceWait wait(*this);
  return Run(work);
}

void Context::Clean(absl::FunctionRef<void()> work) {
  // Any call may report an earlier call's error, so one failure proves nothing.
  CUresult result = driver_.CtxPushCurrent(handle_);
  if (result != CUDA_SUCCESS) result = driver_.CtxPushCurrent(handle_);
  if (result != CUDA_SUCCESS) {
    Lose(driver_.ToStatus(result, "entering the context")).IgnoreError();
    return;
  }
  Relax(driver_);
  work();
  Pop();
}

}  // namespace chorus::cuda
