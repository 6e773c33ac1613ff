#pragma once

// The state behind every stand-in call, and the rules that all of them share.
//
// There is no device thread. A command runs only when the host insists on its completion, together
// with just the commands that it is ordered after. So a missing wait always reads stale memory, and
// a single-threaded caller sees the same run every time.

#include <absl/functional/function_ref.h>
#include <cuda.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/address_space.h"
#include "tests/cuda_stand_in/failure.h"
#include "tests/cuda_stand_in/stand_in.h"

namespace chorus::stand_in {

/// A device and its primary context, whose handle is this object's address.
struct Device {
  int ordinal = 0;
  int retains = 0;
  int64_t bytes_in_use = 0;
  int64_t managed_bytes = 0;
  CUresult error = CUDA_SUCCESS;       // Sticky.
  CUresult next_error = CUDA_SUCCESS;  // Raised by the next command.
};

/// Anything that is created and must be destroyed.
struct Resource {
  virtual ~Resource() = default;
  const char* kind = "";
  /// Null if it belongs to no context.
  Device* device = nullptr;
};

struct Stream;

/// The first `count` commands of a stream.
struct Point {
  std::shared_ptr<Stream> stream;
  uint64_t count = 0;
};

struct Command {
  const char* name = "";
  std::function<void()> run;
  std::vector<Point> after;
  /// If set, the command holds up its stream while this is false.
  std::function<bool()> ready;
  /// Takes no time on the device, so it goes ahead even while that is paused.
  bool instant = false;
  /// Counts in Work::kernels.
  bool kernel = false;
};

struct Stream : Resource, std::enable_shared_from_this<Stream> {
  static constexpr const char* kKind = "stream";
  struct Capture {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
    std::thread::id thread;
    std::vector<Command> commands;
    bool invalid = false;
  };

  Point end() { return {shared_from_this(), done + pending.size()}; }

  std::deque<Command> pending;
  uint64_t done = 0;
  std::optional<Capture> capture;
  /// Queries that were answered "not ready" since the stream last ran.
  int refusals = 0;
};

struct Machine {
  static constexpr int kMaxDevices = 16;

  Options options;
  bool initialized = false;
  bool paused = false;
  Device devices[kMaxDevices];
  AddressSpace memory;
  /// Handles are never reused.
  std::map<uintptr_t, std::shared_ptr<Resource>> resources;
  uintptr_t next_handle = 0x1000;
  /// Every stream that has work, destroyed ones too.
  std::vector<std::shared_ptr<Stream>> busy_streams;
  std::vector<std::shared_ptr<Stream>> capturing_streams;
  /// The NCCL kernels whose groups have ended, and that are not yet on their streams.
  int unlaunched_nccl_kernels = 0;
  bool nccl_held = false;
  int refused_cudnn_algorithms = 0;
  uint64_t launches = 0;
  Work work;
  std::vector<std::string> loaded_ptx;
};

/// Only inside Call.
Machine& TheMachine();

/// What a call needs and does, besides its own work.
enum Traits : unsigned {
  kNoContext = 0,
  /// Needs a current context, and fails if that has a sticky error.
  kContext = 1,
  /// Does its work even when it reports an injected or a sticky error.
  kReleases = 2,
  /// May wait for the device or allocate, so a capture forbids it unless the thread's mode allows
  /// it.
  kBlocks = 4,
  /// Works before cuInit.
  kBeforeInit = 8,
};

/// Runs `body` as the API function `name`, under the lock. Failures become its result.
CUresult Call(const char* name, unsigned traits, absl::FunctionRef<void()> body);
void ReportViolation(std::string_view where, std::string_view what);

/// This thread's stack of contexts.
std::vector<Device*>& ContextStack();
Device& CurrentDevice();
Device& DeviceAt(int ordinal);
Device& DeviceOf(CUcontext context);
/// Not 0. The same in two processes unless CUDA_STAND_IN_MACHINE differs between them.
uint64_t IdentityOf(const Device& device);
/// What cuThreadExchangeStreamCaptureMode has set for this thread.
CUstreamCaptureMode& CaptureMode();
/// Describes what lives in `device`'s context, or anywhere if it is null.
std::vector<std::string> Inventory(const Device* device);

void* AddResource(std::shared_ptr<Resource> resource, const char* kind, Device* device);
Resource& FindResource(const void* handle, const char* kind, bool any_context);

/// A new resource in the context of `device`, which may be null.
template <class T, class Handle>
T& Create(Handle* handle, Device* device = &CurrentDevice()) {
  Require(handle != nullptr, "the result pointer is null");
  auto resource = std::make_shared<T>();
  *handle = static_cast<Handle>(AddResource(resource, T::kKind, device));
  return *resource;
}
/// A live resource, which must be the current context's.
template <class T>
T& Get(const void* handle) {
  return static_cast<T&>(FindResource(handle, T::kKind, false));
}
template <class T>
T& GetFromAnyContext(const void* handle) {
  return static_cast<T&>(FindResource(handle, T::kKind, true));
}
template <class T>
void Destroy(const void* handle) {
  Get<T>(handle);
  TheMachine().resources.erase(reinterpret_cast<uintptr_t>(handle));
}

/// The stream, for a call that no capture can hold. If it is being captured, that is spoiled.
Stream& Uncaptured(CUstream handle);
/// Appends to the stream, or to the graph that it is capturing.
void Enqueue(Stream& stream, Command command);
/// Runs what `point` needs. False if something holds it up.
bool Advance(const Point& point);
/// As Advance, but waits. Throws the sticky error of the point's device.
void Await(const Point& point);
/// Answers a query: says no a few times before it lets the work run. Throws as Await does.
bool Query(const Point& point);
/// Waits for all of the device's streams, as frees and some allocations do. That can deadlock
/// while NCCL is launching a group, which is a violation.
void Drain(Device& device);
/// As cuCtxSynchronize, which in any mode fails and spoils the captures of the device's streams.
void SynchronizeContext(Device& device);
/// Sets the sticky error, and drops the device's queued work.
void Ruin(Device& device, CUresult error);

}  // namespace chorus::stand_in
