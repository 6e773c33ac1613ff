// Large transfers beside memcpy, and what an idle or short-lived runtime costs.

#include <cstring>
#include <ctime>
#include <thread>

#include "tests/benchmarks/support.h"

namespace chorus::benchmarks {
namespace {

constexpr int64_t kBytes = 256 << 20;

Literal Warm() { return Must(Literal::Zeros(Shape::Of<uint8_t>({kBytes}))); }

void Memcpy(benchmark::State& state) {
  const Literal from = Warm();
  const Literal to = Warm();
  for (auto _ : state) {
    std::memcpy(to.buffer().data(), from.buffer().data(), kBytes);
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * kBytes);
}

void Transfer(benchmark::State& state, bool upload, bool staged) {
  const auto runtime = Must(Runtime::Start({.force_staging = staged}));
  Client client(*runtime);
  const Literal host = Warm();
  const Upload up = {.values = {host}, .reply = ReplyWhen::kDone};
  Handle handle = Must(client.Call(up));
  for (auto _ : state) {
    if (upload) {
      client.Send(Release{{handle}});
      handle = Must(client.Call(up));
    } else {
      Must(client.Call(DownloadInto{handle, host}));
    }
  }
  state.SetBytesProcessed(state.iterations() * kBytes);
}

// Leaves each of two replicas with a handle and a program that waits on its infeed.
void BlockOnFeeds(Client& client) {
  const Shape shape = Shape::Of<uint8_t>({1 << 20});
  Must(client.Call(Allocate{.shape = shape, .reply = ReplyWhen::kDone}));
  const Program sink = Must(client.Call(LoadKernel{.name = "nothing", .parameters = {shape}}));
  Must(client.Call(RunOverFeeds{.program = sink.id, .infeed_parameters = {0}}));
}

RuntimeOptions TwoReplicas() {
  return {.replicas = 2,
          .kernels = {{"nothing", [](const KernelCall&) { return absl::OkStatus(); }}}};
}

void Idle(benchmark::State& state) {
  const auto runtime = Must(Runtime::Start(TwoReplicas()));
  Client client(*runtime);
  BlockOnFeeds(client);
  const std::clock_t start = std::clock();
  for (auto _ : state) std::this_thread::sleep_for(std::chrono::seconds(1));
  state.counters["percent_of_a_core"] =
      100.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

void StartAndDestroy(benchmark::State& state) {
  double slowest = 0;
  for (auto _ : state) {
    const auto start = std::chrono::steady_clock::now();
    {
      auto runtime = Must(Runtime::Start(TwoReplicas()));
      Client client(*runtime);
      BlockOnFeeds(client);
      runtime.reset();
    }
    slowest = std::max(
        slowest, std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
                     .count());
  }
  state.counters["slowest_ms"] = slowest;
}

BENCHMARK(Memcpy)->Name("upload/baseline")->UseRealTime();
BENCHMARK_CAPTURE(Transfer, , true, false)->Name("upload/chorus")->UseRealTime();
BENCHMARK_CAPTURE(Transfer, , true, true)->Name("upload/chorus_staged")->UseRealTime();
BENCHMARK(Memcpy)->Name("download/baseline")->UseRealTime();
BENCHMARK_CAPTURE(Transfer, , false, false)->Name("download/chorus")->UseRealTime();
BENCHMARK_CAPTURE(Transfer, , false, true)->Name("download/chorus_staged")->UseRealTime();
BENCHMARK(Idle)->Name("idle")->UseRealTime()->Iterations(1)->Repetitions(3);
BENCHMARK(StartAndDestroy)
    ->Name("start_and_destroy")
    ->UseRealTime()
    ->Iterations(1000)
    ->Repetitions(1);

}  // namespace
}  // namespace chorus::benchmarks
