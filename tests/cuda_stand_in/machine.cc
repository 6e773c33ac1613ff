#include "tests/cuda_stand_in/machine.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

namespace chorus::stand_in {
namespace {

constexpr int kRefusals = 2;
/// A real stream also blocks its caller when about this many commands are waiting.
constexpr size_t kStreamDepth = 1024;
constexpr auto kHangTime = std::chrono::seconds(20);

struct Injection {
  std::string name;
  int error = 0;
  int64_t skip = 0;
};

struct State {
  std::mutex mutex;
  std::condition_variable_any changed;
  Machine machine;
  std::vector<std::string> violations;
  std::map<std::string_view, int64_t> calls;
  int64_t all_calls = 0;
  std::optional<Injection> injection;
  std::function<bool()> while_blocked;
};

void Configure(Machine& machine, const Options& options) {
  machine.options = options;
  machine.options.devices = std::clamp(options.devices, 0, Machine::kMaxDevices);
  for (int i = 0; i < Machine::kMaxDevices; ++i) machine.devices[i] = {.ordinal = i};
}

// Never destroyed, since static destructors may still call the driver.
State& TheState() {
  static State* const state = [] {
    auto* created = new State;
    Options options;
    if (const char* devices = std::getenv("CUDA_STAND_IN_DEVICES")) {
      options.devices = std::atoi(devices);
    }
    options.pageable_copies = std::getenv("CUDA_STAND_IN_PAGEABLE") != nullptr;
    Configure(created->machine, options);
    return created;
  }();
  return *state;
}

/// Set while this thread runs queued work, which includes host functions. It then has the lock.
thread_local bool executing = false;

struct ThreadState {
  ~ThreadState() {
    if (contexts.empty() && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL) return;
    const std::lock_guard lock(TheState().mutex);
    ReportViolation("thread exit", contexts.empty() ? "the capture mode was never put back"
                                                    : "a context was pushed and never popped");
  }
  std::vector<Device*> contexts;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
};

ThreadState& ThisThread() {
  thread_local ThreadState state;
  return state;
}

// The rule that cuda.h gives under cuThreadExchangeStreamCaptureMode.
bool ForbidsUnsafeCalls(const Stream& stream) {
  if (CaptureMode() == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
  if (stream.capture->thread == std::this_thread::get_id())
    return stream.capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
  return CaptureMode() == CU_STREAM_CAPTURE_MODE_GLOBAL &&
         stream.capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void SpoilCaptures(absl::FunctionRef<bool(const Stream&)> conflicts) {
  bool spoiled = false;
  for (const std::shared_ptr<Stream>& stream : TheMachine().capturing_streams) {
    if (conflicts(*stream)) spoiled = stream->capture->invalid = true;
  }
  if (spoiled) throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed during a capture"};
}

bool IsSticky(int error) {
  return error == 226 || error == 700 || error == 702 || error == 710 ||
         (error >= 714 && error <= 719) || error == 721 || error == 810 || error == 911;
}

CUresult TakeInjectedError(State& state, std::string_view name) {
  std::optional<Injection>& injection = state.injection;
  if (!injection || (!injection->name.empty() && injection->name != name)) return CUDA_SUCCESS;
  if (injection->skip-- > 0) return CUDA_SUCCESS;
  const auto error = static_cast<CUresult>(std::exchange(injection, std::nullopt)->error);
  if (IsSticky(error) && !ContextStack().empty()) Ruin(*ContextStack().back(), error);
  return error;
}

void CheckTraits(unsigned traits) {
  if ((traits & kBeforeInit) == 0 && !TheMachine().initialized) {
    throw Failure{CUDA_ERROR_NOT_INITIALIZED, "cuInit has not succeeded"};
  }
  if ((traits & kBlocks) != 0) SpoilCaptures(ForbidsUnsafeCalls);
}

void Execute(Device& device, const Command& command) {
  if (device.next_error != CUDA_SUCCESS && !command.instant) return Ruin(device, device.next_error);
  if (!command.run) return;
  executing = true;
  try {
    command.run();
  } catch (const Failure& failure) {
    if (!failure.violation.empty()) ReportViolation(command.name, failure.violation);
    Ruin(device, IsSticky(failure.result) ? static_cast<CUresult>(failure.result)
                                          : CUDA_ERROR_LAUNCH_FAILED);
  }
  executing = false;
}

[[gnu::destructor]] void ReportAtExit() {
  const std::vector<std::string> live = LiveResources();
  for (const std::string& what : live)
    std::fprintf(stderr, "CUDA stand-in: leak: %s\n", what.c_str());
  if (live.empty() && TakeViolations().empty()) return;
  std::fflush(nullptr);
  _exit(70);
}

}  // namespace

Machine& TheMachine() { return TheState().machine; }

void ReportViolation(std::string_view where, std::string_view what) {
  const std::string& text = TheState().violations.emplace_back(Text(where, ": ", what));
  std::fprintf(stderr, "CUDA stand-in: %s\n", text.c_str());
}

CUresult Call(const char* name, unsigned traits, absl::FunctionRef<void()> body) {
  State& state = TheState();
  if (executing) {
    ReportViolation(name, "called from a host function");
    return CUDA_ERROR_NOT_PERMITTED;
  }
  const std::lock_guard lock(state.mutex);
  ++state.all_calls;
  ++state.calls[name];
  CUresult result = CUDA_SUCCESS;
  try {
    CheckTraits(traits);
    if ((traits & kContext) != 0) result = CurrentDevice().error;
    const CUresult injected = TakeInjectedError(state, name);
    if (result == CUDA_SUCCESS) result = injected;
    if (result == CUDA_SUCCESS || (traits & kReleases) != 0) body();
  } catch (const Failure& failure) {
    if (!failure.violation.empty()) ReportViolation(name, failure.violation);
    result = static_cast<CUresult>(failure.result);
  }
  state.changed.notify_all();
  return result;
}

std::vector<Device*>& ContextStack() { return ThisThread().contexts; }

CUstreamCaptureMode& CaptureMode() { return ThisThread().capture_mode; }

Device& CurrentDevice() {
  if (ContextStack().empty()) throw Failure{CUDA_ERROR_INVALID_CONTEXT, "no context is current"};
  Device& device = *ContextStack().back();
  if (device.retains == 0) {
    throw Failure{CUDA_ERROR_CONTEXT_IS_DESTROYED, "the current context has been released"};
  }
  return device;
}

Device& DeviceAt(int ordinal) {
  if (ordinal < 0 || ordinal >= TheMachine().options.devices) {
    throw Failure{CUDA_ERROR_INVALID_DEVICE, Text("there is no device ", ordinal)};
  }
  return TheMachine().devices[ordinal];
}

Device& DeviceOf(CUcontext context) {
  for (Device& device : TheMachine().devices) {
    if (reinterpret_cast<CUcontext>(&device) == context && device.retains > 0) return device;
  }
  throw Failure{CUDA_ERROR_INVALID_CONTEXT, "not a live context"};
}

uint64_t IdentityOf(const Device& device) {
  const char* const machine = std::getenv("CUDA_STAND_IN_MACHINE");
  return std::hash<std::string_view>()(machine != nullptr ? machine : "") << 8 |
         (device.ordinal + 1);
}

std::vector<std::string> Inventory(const Device* device) {
  std::vector<std::string> live;
  for (const auto& [handle, resource] : TheMachine().resources) {
    if (device == nullptr || resource->device == device) live.emplace_back(resource->kind);
  }
  constexpr const char* kKinds[] = {"device", "managed", "pinned"};
  for (const auto& [address, allocation] : TheMachine().memory.allocations()) {
    if (allocation.doomed || (device != nullptr && allocation.device != device->ordinal)) continue;
    live.push_back(
        Text(allocation.size, " bytes of ", kKinds[static_cast<int>(allocation.kind)], " memory"));
  }
  return live;
}

void* AddResource(std::shared_ptr<Resource> resource, const char* kind, Device* device) {
  Machine& machine = TheMachine();
  resource->kind = kind;
  resource->device = device;
  machine.next_handle += 16;
  machine.resources[machine.next_handle] = std::move(resource);
  return reinterpret_cast<void*>(machine.next_handle);
}

Resource& FindResource(const void* handle, const char* kind, bool any_context) {
  const auto found = TheMachine().resources.find(reinterpret_cast<uintptr_t>(handle));
  if (found == TheMachine().resources.end() || std::string_view(found->second->kind) != kind) {
    throw Failure{CUDA_ERROR_INVALID_HANDLE, Text("the ", kind, " is null, unknown or destroyed")};
  }
  Resource& resource = *found->second;
  if (!any_context && resource.device != nullptr && resource.device != &CurrentDevice()) {
    throw Failure{CUDA_ERROR_INVALID_CONTEXT,
                  Text("wrong context: the ", kind, " belongs to device ", resource.device->ordinal,
                       ", and device ", CurrentDevice().ordinal, " is current")};
  }
  return resource;
}

Stream& Uncaptured(CUstream handle) {
  Stream& stream = Get<Stream>(handle);
  if (!stream.capture) return stream;
  stream.capture->invalid = true;
  throw Failure{CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured"};
}

void Enqueue(Stream& stream, Command command) {
  if (stream.capture) {
    if (stream.capture->invalid) throw Failure{CUDA_ERROR_STREAM_CAPTURE_INVALIDATED};
    stream.capture->commands.push_back(std::move(command));
    return;
  }
  if (stream.pending.size() >= kStreamDepth) Advance({stream.shared_from_this(), stream.done + 1});
  if (stream.device->error != CUDA_SUCCESS) return;
  if (stream.pending.empty()) TheMachine().busy_streams.push_back(stream.shared_from_this());
  TheMachine().work.kernels += command.kernel ? 1 : 0;
  stream.pending.push_back(std::move(command));
}

bool Advance(const Point& point) {
  Stream& stream = *point.stream;
  while (stream.done < point.count) {
    const uint64_t position = stream.done;
    if (TheMachine().paused && !stream.pending.front().instant) return false;
    // A copy, since a fault on the way drops the command.
    for (const Point& earlier : std::vector(stream.pending.front().after)) {
      if (!Advance(earlier)) return false;
    }
    if (stream.done != position) continue;
    if (stream.pending.front().ready && !stream.pending.front().ready()) return false;
    const Command command = std::move(stream.pending.front());
    stream.pending.pop_front();
    ++stream.done;
    stream.refusals = 0;
    if (stream.pending.empty()) std::erase(TheMachine().busy_streams, point.stream);
    Execute(*stream.device, command);
  }
  return true;
}

void Await(const Point& point) {
  // The lock is dropped while waiting, so `point` may not last.
  const Point kept = {point.stream, point.count};
  const auto deadline = std::chrono::steady_clock::now() + kHangTime;
  State& state = TheState();
  while (!Advance(kept)) {
    if (state.while_blocked && std::chrono::steady_clock::now() < deadline) {
      state.mutex.unlock();
      const bool busy = state.while_blocked();
      state.mutex.lock();
      if (busy) continue;
      if (Advance(kept)) break;
    }
    if (state.changed.wait_until(state.mutex, deadline) == std::cv_status::timeout) {
      ReportViolation("waiting", "the stream will never finish");
      Ruin(*kept.stream->device, CUDA_ERROR_LAUNCH_TIMEOUT);
    }
  }
  if (kept.stream->device->error != CUDA_SUCCESS) throw Failure{kept.stream->device->error};
}

bool Query(const Point& point) {
  Stream& stream = *point.stream;
  if (stream.done < point.count && (stream.refusals++ < kRefusals || !Advance(point))) {
    stream.refusals = std::min(stream.refusals, kRefusals);
    return false;
  }
  if (stream.device->error != CUDA_SUCCESS) throw Failure{stream.device->error};
  return true;
}

void Drain(Device& device) {
  if (TheMachine().unlaunched_nccl_kernels > 0 && device.error == CUDA_SUCCESS)
    ReportViolation("waiting for a device", "NCCL is between its launches, so this can deadlock");
  std::vector<Point> ends;
  for (const std::shared_ptr<Stream>& stream : TheMachine().busy_streams) {
    if (stream->device == &device) ends.push_back(stream->end());
  }
  try {
    // The newest first, which is the order least likely to hide a missing wait.
    for (auto end = ends.rbegin(); end != ends.rend(); ++end) Await(*end);
  } catch (const Failure&) {
    // The device has its sticky error, which the next call reports.
  }
}

void SynchronizeContext(Device& device) {
  SpoilCaptures([&](const Stream& stream) { return stream.device == &device; });
  Drain(device);
}

void Ruin(Device& device, CUresult error) {
  if (device.error == CUDA_SUCCESS) device.error = error;
  std::erase_if(TheMachine().busy_streams, [&](const std::shared_ptr<Stream>& stream) {
    if (stream->device != &device) return false;
    stream->done += std::exchange(stream->pending, {}).size();
    return true;
  });
}

void Reset(const Options& options) {
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  Machine& machine = state.machine;
  for (Device& device : machine.devices) Ruin(device, CUDA_ERROR_DEINITIALIZED);
  while (!machine.memory.allocations().empty()) {
    machine.memory.Free(machine.memory.allocations().begin()->first);
  }
  machine.memory.ReuseAddresses(options.reuse_addresses);
  machine.resources.clear();
  machine.capturing_streams.clear();
  machine.unlaunched_nccl_kernels = 0;
  machine.nccl_held = false;
  machine.refused_cudnn_algorithms = 0;
  machine.work = {};
  machine.initialized = false;
  machine.paused = false;
  machine.launches = 0;
  machine.loaded_ptx.clear();
  Configure(machine, options);
  state.calls.clear();
  state.all_calls = 0;
  state.injection.reset();
}

std::vector<std::string> TakeViolations() {
  const std::lock_guard lock(TheState().mutex);
  return std::exchange(TheState().violations, {});
}

std::vector<std::string> LiveResources() {
  const std::lock_guard lock(TheState().mutex);
  std::vector<std::string> live = Inventory(nullptr);
  for (const Device& device : TheMachine().devices) {
    if (device.retains > 0) live.push_back(Text("the context of device ", device.ordinal));
  }
  return live;
}

int64_t Calls(std::string_view name) {
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  if (name.empty()) return state.all_calls;
  const auto found = state.calls.find(name);
  return found == state.calls.end() ? 0 : found->second;
}

Work IssuedWork() {
  const std::lock_guard lock(TheState().mutex);
  return TheMachine().work;
}

std::vector<std::string> TakeLoadedPtx() {
  const std::lock_guard lock(TheState().mutex);
  return std::exchange(TheMachine().loaded_ptx, {});
}

void FailCall(std::string_view name, int error, int64_t skip) {
  const std::lock_guard lock(TheState().mutex);
  TheState().injection = {std::string(name), error, skip};
}

bool CancelFailure() {
  const std::lock_guard lock(TheState().mutex);
  return std::exchange(TheState().injection, std::nullopt).has_value();
}

void FailQueuedWork(int device, int error) {
  const std::lock_guard lock(TheState().mutex);
  TheMachine().devices[device].next_error = static_cast<CUresult>(error);
}

void RefuseCudnnAlgorithms(int count) {
  const std::lock_guard lock(TheState().mutex);
  TheMachine().refused_cudnn_algorithms = count;
}

void HoldNcclLaunches(bool held) {
  const std::lock_guard lock(TheState().mutex);
  TheMachine().nccl_held = held;
}

void WhileBlocked(std::function<bool()> step) { TheState().while_blocked = std::move(step); }

void SetPaused(bool paused) {
  const std::lock_guard lock(TheState().mutex);
  TheMachine().paused = paused;
  TheState().changed.notify_all();
}

}  // namespace chorus::stand_in
