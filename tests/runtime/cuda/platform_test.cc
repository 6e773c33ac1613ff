#include <cuda.h>
#include <sys/resource.h>

#include <chrono>
#include <future>
#include <optional>

#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/cuda/replica.h"
#include "tests/support/limits.h"
#include "tests/support/pump.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Bytes = std::vector<uint8_t>;

std::shared_ptr<Executor> OneExecutor() {
  return Unwrap(MakeCudaPlatform()->CreateExecutors(1))[0];
}

/// A fence after a fill that has not run yet.
FenceRef PendingFence(CommandQueue& queue, DeviceMemory memory) {
  REQUIRE_OK(queue.Enter());
  REQUIRE_OK(queue.Fill(memory, 1));
  FenceRef fence = Unwrap(queue.Record());
  queue.Leave();
  return fence;
}

TEST_CASE("The platform says why it has no devices") {
  SECTION("no device") {
    const FreshStandIn fresh({.devices = 0});
    REQUIRE_ERROR(MakeCudaPlatform()->Devices(), kUnavailable, "finds no device");
    REQUIRE_ERROR(MakeCudaPlatform()->CreateExecutors(1), kUnavailable, "finds no device");
  }
  SECTION("an old driver") {
    const FreshStandIn fresh({.driver_version = 11080});
    REQUIRE_ERROR(MakeCudaPlatform()->Devices(), kUnavailable, "supports CUDA 11.8");
  }
  SECTION("the toolkit's stub") {
    const FreshStandIn fresh;
    stand_in::FailCall("cuDriverGetVersion", CUDA_ERROR_STUB_LIBRARY);
    REQUIRE_ERROR(MakeCudaPlatform()->Devices(), kUnavailable, "stub library");
  }
}

TEST_CASE("A GPU whose threads cannot be started is ResourceExhausted") {
  if (!kCanLimitAddressSpace) return;
  const FreshStandIn fresh;
  const auto platform = MakeCudaPlatform();
  REQUIRE_OK(platform->Devices());
  const ScopedThreadLimit limit(GENERATE(0, 1));
  REQUIRE_ERROR(platform->CreateExecutors(1), kResourceExhausted, "cannot start a thread");
}

TEST_CASE("Only the devices in use get a context, and replicas share them in turn") {
  const FreshStandIn fresh({.device_bytes = 1 << 30});
  const auto platform = MakeCudaPlatform();
  CHECK(Unwrap(platform->Devices()).size() == 4);
  CHECK(stand_in::Calls("cuDevicePrimaryCtxRetain") == 0);
  REQUIRE_OK(platform->CreateExecutors(2));
  CHECK(stand_in::Calls("cuDevicePrimaryCtxRetain") == 2);

  const auto executors = Unwrap(platform->CreateExecutors(6));
  CHECK(executors[5]->info().ordinal == 1);
  CHECK(executors[2]->info().memory_bytes == Approx(0.85 * (1 << 30)).epsilon(0.05));
  CHECK(executors[5]->info().memory_bytes == executors[2]->info().memory_bytes / 2);
}

TEST_CASE("The application's own context is left alone") {
  const FreshStandIn fresh;
  CUcontext own = nullptr;
  CUdeviceptr memory = 0;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&own, 1);
  cuCtxPushCurrent(own);
  cuMemAlloc(&memory, 8);
  for (const auto& executor : Unwrap(MakeCudaPlatform()->CreateExecutors(2))) {
    Replica replica(executor);
    REQUIRE_OK(replica.Run([&](CommandQueue&) { return replica.Upload(Bytes{1}).status(); }));
  }
  CUcontext current = nullptr;
  cuCtxPopCurrent(&current);
  CHECK(current == own);
  cuCtxPushCurrent(own);
  CHECK(cuMemFree(memory) == CUDA_SUCCESS);
  cuCtxPopCurrent(&current);
  cuDevicePrimaryCtxRelease(1);
}

TEST_CASE("Every kind of memory is copied between devices, ordered by a fence") {
  const FreshStandIn fresh({.memory_pools = GENERATE(true, false)});
  const auto kind = GENERATE(MemoryKind::kDevice, MemoryKind::kPinnedHost, MemoryKind::kUnified);
  const auto executors = Unwrap(MakeCudaPlatform()->CreateExecutors(3));
  Replica source(executors[0]);
  Replica target(executors[2]);
  const DeviceMemory from = Unwrap(source.Allocate(3, kind));
  const DeviceMemory to = Unwrap(target.Allocate(3));
  const auto queue = Unwrap(executors[0]->CreateQueue());
  const FenceRef filled = PendingFence(*queue, from);
  REQUIRE_OK(target.Run([&](CommandQueue& own) {
    REQUIRE_OK(own.WaitFor(*filled));
    REQUIRE_OK(own.CopyFromPeer(source.executor(), from, to));
    REQUIRE_OK(own.Copy({}, {}));
    CHECK(Unwrap(target.Download<uint8_t>(to)) == Bytes{1, 1, 1});
    return absl::OkStatus();
  }));
}

TEST_CASE("Unified memory may exceed the card's, takes advice, and is read after a fence") {
  const FreshStandIn fresh({.device_bytes = 1024, .oversubscription = true});
  Replica replica(OneExecutor());
  REQUIRE_ERROR(replica.Allocate(2000), kResourceExhausted, "2000 bytes of device memory");
  const DeviceMemory memory = Unwrap(replica.Allocate(2000, MemoryKind::kUnified));
  REQUIRE_OK(replica.Run([&](CommandQueue& queue) {
    using enum MemoryAdvice;
    for (const auto advice :
         {kPrefetchToDevice, kPrefetchToHost, kReadMostly, kPreferDevice, kPreferHost}) {
      REQUIRE_OK(queue.Advise(memory, advice));
    }
    return queue.Fill(memory, 7);
  }));
  CHECK(static_cast<uint8_t*>(memory.address)[1999] == 7);
  CHECK(stand_in::Calls("cuMemPrefetchAsync") == 2);
  CHECK(stand_in::Calls("cuMemAdvise") == 3);
}

TEST_CASE("A device without unified memory says so") {
  const FreshStandIn fresh({.managed_memory = false});
  const auto executor = OneExecutor();
  CHECK_FALSE(executor->info().unified_memory);
  REQUIRE_ERROR(executor->Allocate(MemoryKind::kUnified, 1), kUnimplemented, "unified memory");
}

TEST_CASE("An allocation that does not fit first waits for pending frees") {
  const FreshStandIn fresh({.device_bytes = 1024});
  Pump pump;
  std::optional<PumpWhileWaiting> pumped;
  if (GENERATE(true, false)) pumped.emplace(pump);
  const auto platform = MakeCudaPlatform(pumped ? pump.queues() : MakeThreadQueue);
  const auto executor = Unwrap(platform->CreateExecutors(1))[0];
  for (int round = 0; round < 20; ++round) {
    executor->Free(MemoryKind::kDevice, Unwrap(executor->Allocate(MemoryKind::kDevice, 900)), 900);
  }
}

TEST_CASE("A free does not wait for a busy device, and holds up no completion") {
  const FreshStandIn fresh;
  const auto executor = OneExecutor();
  Replica replica(executor);
  void* pinned = Unwrap(executor->Allocate(MemoryKind::kPinnedHost, 8));
  const auto idle = Unwrap(executor->CreateQueue());
  const auto busy = Unwrap(executor->CreateQueue());
  const DeviceMemory memory = Unwrap(replica.Allocate(8));

  stand_in::SetPaused(true);
  const FenceRef stuck = PendingFence(*busy, memory);
  executor->Free(MemoryKind::kPinnedHost, pinned, 8);
  std::promise<absl::Status> done;
  PendingFence(*idle, {})->OnDone([&](const absl::Status& status) { done.set_value(status); });
  REQUIRE_OK(done.get_future().get());
  stand_in::SetPaused(false);
  REQUIRE_OK(stuck->Wait());
}

TEST_CASE("Pumped callbacks run once each, in order, and an idle device is not polled") {
  const FreshStandIn fresh;
  Pump pump;
  const PumpWhileWaiting pumped(pump);
  Replica replica(Unwrap(MakeCudaPlatform(pump.queues())->CreateExecutors(1))[0]);
  const DeviceMemory memory = Unwrap(replica.Allocate(8));
  const auto queue = Unwrap(replica.executor().CreateQueue());
  const FenceRef first = PendingFence(*queue, memory);
  const FenceRef second = PendingFence(*queue, memory);
  std::vector<int> order;
  second->OnDone([&](const absl::Status&) { order.push_back(2); });
  first->OnDone([&](const absl::Status&) { order.push_back(1); });
  CHECK(order.empty());
  while (pump.Step()) {
  }
  CHECK(order == std::vector{1, 2});
  const int64_t calls = stand_in::Calls();
  CHECK_FALSE(pump.Step());
  CHECK(stand_in::Calls() == calls);
}

TEST_CASE("A wait for a device sleeps only once it has lasted for a second") {
  const auto sleeps = [] {
    rusage usage = {};
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
  };
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
  const int64_t before = sleeps();
  cuda::PollUntil([&] { return std::chrono::steady_clock::now() > end; });
  // A page fault counts too.
  CHECK(sleeps() - before < 10);
  CHECK(cuda::Backoff::PauseAfter(absl::Seconds(1)) == absl::Milliseconds(1));
}

TEST_CASE("A library's handle has one borrower at a time, and lasts as long as its GPU") {
  const FreshStandIn fresh;
  int handles[3] = {};
  int created = 0;
  {
    const auto executor = OneExecutor();
    const auto borrow = [&](cuda::LibraryName library) {
      const auto create = [&](void*& handle) {
        handle = &handles[created++];
        return absl::OkStatus();
      };
      return Unwrap(cuda::GpuOf(*executor)->BorrowHandle(
          library, create, [](void* handle) { ++*static_cast<int*>(handle); }));
    };
    const auto kept = borrow(cuda::LibraryName::kCublas);
    CHECK(borrow(cuda::LibraryName::kCublas).get() == &handles[1]);
    CHECK(borrow(cuda::LibraryName::kCudnn).get() == &handles[2]);
    CHECK(borrow(cuda::LibraryName::kCublas).get() == &handles[1]);
  }
  CHECK(std::vector(handles, handles + 3) == std::vector{1, 1, 1});
}

TEST_CASE("A callback may drop the last reference to its GPU") {
  const FreshStandIn fresh;
  Pump pump;
  const PumpWhileWaiting pumped(pump);
  auto replica =
      std::make_shared<Replica>(Unwrap(MakeCudaPlatform(pump.queues())->CreateExecutors(1))[0]);
  const DeviceMemory memory = Unwrap(replica->Allocate(8));
  REQUIRE_OK(replica->Run([](CommandQueue&) { return absl::OkStatus(); }));
  FenceRef fence = PendingFence(replica->queue(), memory);
  std::exchange(fence, nullptr)->OnDone([last = std::move(replica)](const absl::Status&) {});
  while (pump.Step()) {
  }
  CHECK(stand_in::LiveResources().empty());
}

TEST_CASE("A GPU whose threads cannot start says so, and leaves nothing behind") {
  class Refusing final : public TaskQueue {
    absl::Status Submit(std::function<void()> /*task*/) override {
      return ResourceExhausted("no thread");
    }
    bool idle() const override { return true; }
    void Stop() override {}
  };
  const FreshStandIn fresh;
  int granted = GENERATE(0, 1, 2, 3);
  const auto queues = [&](const std::string& name) {
    return granted-- > 0 ? MakeThreadQueue(name) : std::make_unique<Refusing>();
  };
  REQUIRE_ERROR(MakeCudaPlatform(queues)->CreateExecutors(2), kResourceExhausted, "no thread");
  CHECK(stand_in::LiveResources().empty());
}

TEST_CASE("A sticky error answers every fence with the first error, and spares other devices") {
  const FreshStandIn fresh;
  const auto executors = Unwrap(MakeCudaPlatform()->CreateExecutors(2));
  Replica lost(executors[0]);
  const DeviceMemory memory = Unwrap(lost.Allocate(8));
  const auto queue = Unwrap(executors[0]->CreateQueue());
  const auto other_queue = Unwrap(executors[0]->CreateQueue());
  const FenceRef fences[] = {PendingFence(*queue, memory), PendingFence(*other_queue, memory)};
  stand_in::FailQueuedWork(0);
  for (const FenceRef& fence : fences) {
    std::promise<absl::Status> done;
    fence->OnDone([&](const absl::Status& status) { done.set_value(status); });
    const absl::Status status = done.get_future().get();
    REQUIRE_ERROR(status, kUnavailable,
                  "is lost: queued work failed with CUDA_ERROR_ILLEGAL_ADDRESS");
    CHECK(status == executors[0]->health());
  }
  CHECK(queue->Enter() == executors[0]->health());
  CHECK(lost.Allocate(8).status() == executors[0]->health());
  REQUIRE_OK(Replica(executors[1]).Allocate(8));
}

TEST_CASE("Work that waited for a lost device fails too, and later work does not") {
  const FreshStandIn fresh;
  const auto executors = Unwrap(MakeCudaPlatform()->CreateExecutors(2));
  Replica lost(executors[0]);
  Replica healthy(executors[1]);
  const DeviceMemory from = Unwrap(lost.Allocate(8));
  const DeviceMemory to = Unwrap(healthy.Allocate(8));
  const auto queue = Unwrap(executors[0]->CreateQueue());
  const FenceRef filled = PendingFence(*queue, from);
  stand_in::FailQueuedWork(0);
  const absl::Status copied = healthy.Run([&](CommandQueue& own) {
    REQUIRE_OK(own.WaitFor(*filled));
    return own.CopyFromPeer(lost.executor(), from, to);
  });
  REQUIRE_ERROR(copied, kUnavailable, "CUDA device 0 is lost");
  REQUIRE_OK(healthy.Run([&](CommandQueue& own) { return own.Fill(to, 0); }));
}

TEST_CASE("A failed query does not end a fence before its commands") {
  const FreshStandIn fresh;
  Replica replica(OneExecutor());
  const DeviceMemory memory = Unwrap(replica.Allocate(1, MemoryKind::kPinnedHost));
  const auto queue = Unwrap(replica.executor().CreateQueue());
  const FenceRef fence = PendingFence(*queue, memory);
  stand_in::FailCall("cuEventQuery", stand_in::kUnknownError);
  REQUIRE_OK(fence->Wait());
  CHECK(*static_cast<uint8_t*>(memory.address) == 1);
}

}  // namespace
}  // namespace chorus::testing
