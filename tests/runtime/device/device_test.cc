#include <thread>

#include "chorus/runtime/device/buffer.h"
#include "chorus/runtime/device/stream.h"
#include "chorus/runtime/device/wait.h"
#include "chorus/runtime/host/host_platform.h"
#include "tests/support/pump.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

std::shared_ptr<Executor> HostExecutor() {
  return Unwrap(MakeHostPlatform()->CreateExecutors(1))[0];
}

class TestJob final : public Job {
 public:
  explicit TestJob(std::function<absl::Status(Job&)> work)
      : Job("test", std::make_shared<Event>()), work_(std::move(work)) {}
  absl::Status Issue(CommandQueue& /*queue*/) override { return work_(*this); }

 private:
  const std::function<absl::Status(Job&)> work_;
};

TEST_CASE("the allocator reuses blocks, and bounds its pool by its budget's limit") {
  const auto budget = std::make_shared<Budget>(10'000);
  const auto allocator = std::make_shared<Allocator>(HostExecutor(), MemoryKind::kDevice, budget);
  const auto take = [&](int64_t size) {
    REQUIRE(budget->Reserve(size));
    auto buffer = std::make_shared<Buffer>(allocator, size, /*charged=*/true);
    REQUIRE_OK(buffer->Materialize());
    return buffer;
  };
  BufferRef first = take(6000);
  CHECK(!budget->Reserve(4001));
  const void* const address = first->memory().address;
  first.reset();
  CHECK((budget->in_use() == 0 && budget->peak() == 6000 && allocator->pooled() >= 6000));
  CHECK(take(5990)->memory().address == address);

  for (int64_t size = 1; size <= 10'000; size += 37) {
    const BufferRef buffer = take(size);
    static_cast<char*>(buffer->memory().address)[size - 1] = 1;
    REQUIRE(reinterpret_cast<uintptr_t>(buffer->memory().address) % 64 == 0);
    REQUIRE(budget->in_use() + allocator->pooled() <= 11'000);
  }
  first = take(100);
  allocator->Close();
  first.reset();
  CHECK(allocator->pooled() == 0);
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

TEST_CASE("a hand-pumped stream runs jobs in order, and gives back those that have not started") {
  Pump pump;
  ThreadGroup threads(pump.queues());
  Stream stream("test", HostExecutor(), threads, std::make_shared<Tracer>());
  bool open = false;
  std::string order;
  const auto append = [&](char letter) -> JobRef {
    return std::make_shared<TestJob>([&, letter](Job&) {
      WaitUntil(&open, [&] { return open; });
      order += letter;
      return letter == 'a' ? absl::DataLossError("a failed") : absl::OkStatus();
    });
  };
  const std::vector<JobRef> jobs = {append('a'), append('b'), append('c'), append('d')};
  jobs[2]->needs = {jobs[0]};
  jobs[3]->follows = {jobs[0]};
  for (const JobRef& job : jobs) stream.Enqueue(job);
  CHECK(pump.Step());
  CHECK(!pump.Step());

  CHECK(!Stream::Recall(*jobs[0]));
  CHECK(Stream::Recall(*jobs[1]));
  stream.Enqueue(jobs[1]);
  open = true;
  while (pump.Step()) {
  }
  CHECK(order == "adb");
  REQUIRE_ERROR(jobs[2]->event->status(), kDataLoss, "a failed");
  CHECK(jobs[3]->event->succeeded());
}

TEST_CASE("stopping a group of threads cancels the running job and fails the rest") {
  ThreadGroup threads(MakeThreadQueue);
  Stream stream("test", HostExecutor(), threads, std::make_shared<Tracer>());
  std::atomic<bool> started = false;
  const JobRef running = std::make_shared<TestJob>([&](Job& job) {
    started = true;
    Wake(&started);
    return WaitUntilCancelled(job.cancellation);
  });
  const auto idle_job = [] {
    return std::make_shared<TestJob>([](Job&) { return absl::OkStatus(); });
  };
  const JobRef queued = idle_job();
  stream.Enqueue(running);
  stream.Enqueue(queued);
  WaitUntil(&started, [&] { return started.load(); });
  threads.Stop();

  const JobRef late = idle_job();
  stream.Enqueue(late);
  for (const JobRef& job : {running, queued, late}) {
    REQUIRE(job->event->done());
    REQUIRE_ERROR(job->event->status(), kCancelled, "shutting down");
  }
  REQUIRE_ERROR(threads.Make("later")->Submit([] {}), kCancelled, "shutting down");
}

}  // namespace
}  // namespace chorus::testing
