// Items through an infeed, a running loop and an outfeed. On both sides the producer copies its
// data into a new item, and the consumer gets another. The baseline's loop copies the first in and
// the second out, as XLA's does; a run over feeds copies a small item once, and passes a large one
// on.

#include <condition_variable>
#include <cstring>
#include <deque>
#include <mutex>
#include <thread>

#include "tests/benchmarks/actor_support.h"

namespace chorus::benchmarks {
namespace {

constexpr int64_t kSmall = 1 << 10;
constexpr int64_t kLarge = 4 << 20;

int ItemsPerBatch(int64_t item_bytes) { return item_bytes == kSmall ? 32'768 : 128; }

// XLA's design: eight entries under a mutex.
class LockedQueue {
 public:
  void Push(HostBuffer item) {
    std::unique_lock lock(mutex_);
    has_room_.wait(lock, [&] { return items_.size() < 8; });
    items_.push_back(std::move(item));
    lock.unlock();
    has_item_.notify_one();
  }

  HostBuffer Pop() {
    std::unique_lock lock(mutex_);
    has_item_.wait(lock, [&] { return !items_.empty(); });
    HostBuffer item = std::move(items_.front());
    items_.pop_front();
    lock.unlock();
    has_room_.notify_one();
    return item;
  }

 private:
  std::mutex mutex_;
  std::condition_variable has_room_;
  std::condition_variable has_item_;
  std::deque<HostBuffer> items_;
};

// The first batch is not timed, since it faults the queues' memory in.
void TimeBatches(benchmark::State& state, int count, const std::function<void()>& batch) {
  batch();
  while (state.KeepRunningBatch(count)) batch();
}

void LockedQueues(benchmark::State& state, int64_t bytes) {
  const int count = ItemsPerBatch(bytes);
  const std::vector<std::byte> source(bytes);
  std::vector<std::byte> device(bytes);
  LockedQueue infeed;
  LockedQueue outfeed;
  TimeBatches(state, count, [&] {
    const std::jthread producer([&] {
      for (int i = 0; i < count; ++i) infeed.Push(Must(HostBuffer::CopyOf(source)));
    });
    const std::jthread loop([&] {
      for (int i = 0; i < count; ++i) {
        std::memcpy(device.data(), infeed.Pop().data(), bytes);
        outfeed.Push(Must(HostBuffer::CopyOf(device)));
      }
    });
    for (int i = 0; i < count; ++i) benchmark::DoNotOptimize(outfeed.Pop());
  });
}

// A producer actor and a consumer actor, each with `window` requests outstanding.
struct Pipeline {
  void Produce(Driver& self) {
    if (unsent == 0) return;
    Enqueue enqueue;
    for (; unsent > 0 && std::ssize(enqueue.items) < per_message; --unsent)
      enqueue.items.emplace_back(shape, Must(HostBuffer::CopyOf(source)));
    self.Ask(endpoints.infeeds[0], std::move(enqueue), [this, &self](Done) { Produce(self); });
  }

  void Consume(Driver& self) {
    const int64_t asked = std::min(per_message, unasked);
    if (asked == 0) return;
    unasked -= asked;
    self.Ask(endpoints.outfeeds[0], Dequeue{asked}, [this, &self, asked](const Items& read) {
      unasked += asked - std::ssize(read.items);
      Consume(self);
    });
  }

  const Endpoints& endpoints;
  const Shape& shape;
  const std::vector<std::byte>& source;
  const int64_t per_message;
  int64_t unsent;
  int64_t unasked;
};

void Feeds(benchmark::State& state, int64_t bytes, int per_message, int window) {
  const auto runtime = Must(Runtime::Start(
      {.kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }}}}));
  Client client(*runtime);
  const Shape shape = Shape::Of<uint8_t>({bytes});
  const Program identity = Must(client.Call(LoadKernel{"identity", {shape}, shape, {{0, 0}}}));
  Must(client.Call(
      RunOverFeeds{.program = identity.id, .infeed_parameters = {0}, .outfeed_results = {0}}));
  const int count = ItemsPerBatch(bytes);
  const std::vector<std::byte> source(bytes);
  TimeBatches(state, count, [&] {
    Pipeline pipeline = {runtime->endpoints(), shape, source, per_message, count, count};
    std::future<void> producer = Driver::Start(*runtime, [&](Driver& self) {
      for (int i = 0; i < window; ++i) pipeline.Produce(self);
    });
    Driver::Start(*runtime, [&](Driver& self) {
      for (int i = 0; i < window; ++i) pipeline.Consume(self);
    }).get();
    producer.get();
  });
}

BENCHMARK_CAPTURE(LockedQueues, , kSmall)->Name("feed_1KiB/baseline")->UseRealTime();
BENCHMARK_CAPTURE(Feeds, , kSmall, 64, 2)->Name("feed_1KiB/chorus_batched")->UseRealTime();
BENCHMARK_CAPTURE(Feeds, , kSmall, 1, 8)->Name("feed_1KiB/chorus_singly")->UseRealTime();
BENCHMARK_CAPTURE(LockedQueues, , kLarge)->Name("feed_4MiB/baseline")->UseRealTime();
BENCHMARK_CAPTURE(Feeds, , kLarge, 1, 1)->Name("feed_4MiB/chorus")->UseRealTime();

}  // namespace
}  // namespace chorus::benchmarks
