#include <thread>

#include "chorus/runtime/device/buffer.h"
#include "chorus/runtime/device/stream.h"
#include "chorus/runtime/device/wait.h"
#include "chorus/runtime/host/host_platform.h"
#include "chorus/runtime/host/pump.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

std::shared_ptr<Executor> HostExecutor() {
  return Unwrap(MakeHostPlatform()->CreateExecutors(1))[0];
}

JobRef Published(Job::Work work) {
  const auto operation = std::make_shared<Operation>();
  auto job = std::make_shared<Job>(operation, 0, Lane::kCompute, "test");
  job->work = std::move(work);
  operation->Admit();
  operation->Publish({&job, 1});
  return job;
}

TEST_CASE("the allocator keeps to its limit, reuses blocks, and bounds its pool") {
  const auto allocator = std::make_shared<Allocator>(HostExecutor(), MemoryKind::kDevice, 10'000);
  BufferRef first = Buffer::Reserve(allocator, 6000);
  CHECK(Buffer::Reserve(allocator, 4001) == nullptr);
  REQUIRE_OK(first->Materialize());
  const void* const address = first->memory().address;
  first.reset();
  CHECK((allocator->in_use() == 0 && allocator->peak() == 6000 && allocator->pooled() >= 6000));

  first = Buffer::Reserve(allocator, 5990);
  REQUIRE_OK(first->Materialize());
  CHECK(first->memory().address == address);
  first.reset();
  for (int64_t size = 1; size <= 10'000; size += 37) {
    const BufferRef buffer = Buffer::Reserve(allocator, size);
    REQUIRE_OK(buffer->Materialize());
    static_cast<char*>(buffer->memory().address)[size - 1] = 1;
    REQUIRE(reinterpret_cast<uintptr_t>(buffer->memory().address) % 64 == 0);
    REQUIRE(allocator->in_use() + allocator->pooled() <= 11'000);
  }
}

TEST_CASE("a queue keeps each producer's order, and refuses pushes once closed") {
  constexpr int kProducers = 4;
  constexpr int kEach = 5000;
  MpscQueue<std::pair<int, int>> queue;
  std::vector<std::jthread> producers;
  producers.reserve(kProducers);
  for (int id = 0; id < kProducers; ++id) {
    producers.emplace_back([&, id] {
      for (int i = 0; i < kEach; ++i) {
        queue.Push({id, i});
        Wake(&queue);
      }
    });
  }
  std::vector<int> in_order(kProducers);
  for (int seen = 0; seen < kProducers * kEach;) {
    WaitUntil(&queue, [&] { return !queue.empty(); });
    queue.Drain([&](const std::pair<int, int>& entry) {
      in_order[entry.first] += in_order[entry.first] == entry.second ? 1 : 0;
      ++seen;
    });
  }
  CHECK(in_order == std::vector(kProducers, kEach));
  queue.Close();
  CHECK(!queue.Push({0, 0}));
}

TEST_CASE("a hand-pumped stream runs jobs in order, suspending one that waits") {
  Pump pump;
  Stream stream("test", HostExecutor(), pump.workers(), std::make_shared<Tracer>());
  bool open = false;
  std::string order;
  const auto append = [&](char letter) {
    return Published([&, letter](CommandQueue&) {
      WaitUntil(&open, [&] { return open; });
      order += letter;
      return letter == 'a' ? absl::DataLossError("a failed") : absl::OkStatus();
    });
  };
  const std::vector<JobRef> jobs = {append('a'), append('b'), append('c'), append('d')};
  jobs[2]->needs = {jobs[0]->event};
  jobs[3]->follows = {jobs[0]->event};
  for (const JobRef& job : jobs) stream.Enqueue(job);
  CHECK(pump.Step());
  CHECK(!pump.Step());

  jobs[1]->operation->Cancel(absl::CancelledError("no longer wanted"));
  REQUIRE_ERROR(jobs[1]->event->status(), kCancelled, "no longer wanted");
  open = true;
  while (pump.Step()) {
  }
  CHECK(order == "ad");
  REQUIRE_ERROR(jobs[2]->operation->ended().status(), kDataLoss, "a failed");
  CHECK(jobs[3]->event->succeeded());
}

TEST_CASE("stopping a stream cancels the running job and fails the rest") {
  Stream stream("test", HostExecutor(), MakeThreadWorker, std::make_shared<Tracer>());
  Event started;
  JobRef running;
  running = Published([&](CommandQueue&) {
    started.Complete(absl::OkStatus());
    const Cancellation& cancellation = running->operation->cancellation();
    WaitUntil(&started, [&] { return cancellation.cancelled(); });
    return cancellation.status();
  });
  const JobRef queued = Published([](CommandQueue&) { return absl::OkStatus(); });
  stream.Enqueue(running);
  stream.Enqueue(queued);
  started.Wait(Event::Stage::kDone);
  stream.Stop();
  REQUIRE_ERROR(running->event->status(), kCancelled, "shutting down");
  REQUIRE_ERROR(queued->event->status(), kCancelled, "shutting down");

  JobRef late = Published([](CommandQueue&) { return absl::OkStatus(); });
  const EventRef dropped = late->event;
  stream.Enqueue(std::move(late));
  REQUIRE_ERROR(dropped->status(), kUnavailable, "stopped before");
}

}  // namespace
}  // namespace chorus::testing
