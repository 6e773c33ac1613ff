// Transfers and launches through Chorus, each timed in turn with the bare driver calls. The time
// shown is Chorus's, and the label has the figure beside its goal. Only an error or a wrong result
// gives a failing exit status, since a shared machine may miss any goal.

#include <absl/strings/str_format.h>
#include <benchmark/benchmark.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "chorus/actors/client.h"
#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/cuda/module.h"

namespace chorus {
namespace {

constexpr int64_t kTransferBytes = 256 << 20;
constexpr char kEmptyKernel[] =
    ".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry empty() { ret; }\n";

void Must(const absl::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.ToString().c_str());
  std::_Exit(1);
}

template <class T>
T Must(absl::StatusOr<T> result) {
  Must(result.status());
  return *std::move(result);
}

const char* Verdict(bool met) { return met ? "goal met" : "GOAL MISSED"; }

/// A stream of the baseline's own on the first GPU, whose context is current while this lives.
struct BareStream {
  BareStream() { Must(queue->Enter()); }
  ~BareStream() { queue->Leave(); }
  void Check(CUresult result) const { Must(driver.ToStatus(result, "the baseline")); }

  const std::shared_ptr<Executor> executor = Must(MakeCudaPlatform()->CreateExecutors(1))[0];
  const cuda::Driver& driver = cuda::GpuOf(*executor)->driver();
  const std::unique_ptr<CommandQueue> queue = Must(executor->CreateQueue());
  const CUstream stream = cuda::StreamOf(*queue);
};

double Seconds(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The mean seconds of each, after a round to warm up.
std::pair<double, double> Race(benchmark::State& state, absl::FunctionRef<void()> ours,
                               absl::FunctionRef<void()> bare) {
  ours();
  bare();
  double our_total = 0, bare_total = 0;
  for (auto _ : state) {
    const double seconds = Seconds(ours);
    state.SetIterationTime(seconds);
    our_total += seconds;
    bare_total += Seconds(bare);
  }
  return {our_total / state.iterations(), bare_total / state.iterations()};
}

void Transfer(benchmark::State& state, bool upload, bool pinned) {
  const auto runtime = Must(Runtime::Start({.platform = "cuda"}));
  Client client(*runtime);
  const HostBuffer memory = pinned ? Must(client.Call(AllocatePinned{.size = kTransferBytes}))
                                   : Must(HostBuffer::Allocate(kTransferBytes));
  std::memset(memory.data(), 1, kTransferBytes);
  const Literal value(Shape::Of<uint8_t>({kTransferBytes}), memory);
  const Upload request = {.values = {value}, .reply = ReplyWhen::kDone};
  const Handle stored = Must(client.Call(request));
  std::memset(memory.data(), 0, kTransferBytes);
  Must(client.Call(DownloadInto{stored, value}));
  if (std::count(memory.data(), memory.data() + kTransferBytes, std::byte{1}) != kTransferBytes)
    Must(DataLoss("what was downloaded is not what had been uploaded"));

  const BareStream bare;
  void* device = Must(bare.executor->Allocate(MemoryKind::kDevice, kTransferBytes));
  const CUdeviceptr from = cuda::ToDevicePointer(upload ? memory.data() : device);
  const CUdeviceptr to = cuda::ToDevicePointer(upload ? device : memory.data());
  const auto [ours, theirs] = Race(
      state,
      [&] {
        if (upload) {
          Must(client.Call(Release{{Must(client.Call(request))}}));
        } else {
          Must(client.Call(DownloadInto{stored, value}));
        }
      },
      [&] {
        bare.Check(bare.driver.MemcpyAsync(to, from, kTransferBytes, bare.stream));
        bare.Check(bare.driver.StreamSynchronize(bare.stream));
      });
  bare.executor->Free(MemoryKind::kDevice, device, kTransferBytes);

  state.SetBytesProcessed(state.iterations() * kTransferBytes);
  state.counters["of_bare_speed"] = theirs / ours;
  const double percent = 100 * theirs / ours, goal = pinned ? 95 : 100;
  state.SetLabel(absl::StrFormat("%.1f%% of the bare speed, for a goal of %.0f%%: %s", percent,
                                 goal, Verdict(percent >= goal)));
}

void Launches(benchmark::State& state) {
  constexpr int kLaunches = 1000;
  const BareStream bare;
  const auto module = Must(cuda::Module::Load(cuda::GpuOf(*bare.executor), kEmptyKernel));
  const CUfunction kernel = Must(module->Kernel("empty"));
  const auto launch = [&](void* stream) {
    return bare.driver.LaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, static_cast<CUstream>(stream),
                                    nullptr, nullptr);
  };
  std::atomic<int64_t> launched = 0;
  const auto empty = [&](const KernelCall& call) {
    const CUresult result = launch(call.stream);
    launched += result == CUDA_SUCCESS ? 1 : 0;
    return bare.driver.ToStatus(result, "launching");
  };
  const auto runtime = Must(Runtime::Start({.platform = "cuda", .kernels = {{"empty", empty}}}));
  Client client(*runtime);
  const ProgramId program = Must(client.Call(LoadKernel{.name = "empty", .brief = true})).id;

  const auto [ours, theirs] = Race(
      state,
      [&] {
        for (int i = 1; i < kLaunches; ++i) client.Send(Execute{.program = program});
        Must(client.Call(Execute{.program = program, .reply = ReplyWhen::kDone}));
      },
      [&] {
        for (int i = 0; i < kLaunches; ++i) bare.Check(launch(bare.stream));
        bare.Check(bare.driver.StreamSynchronize(bare.stream));
      });
  if (launched != (state.iterations() + 1) * kLaunches)
    Must(DataLoss("some launches were not made"));
  const double extra_microseconds = (ours - theirs) / kLaunches * 1e6;
  state.counters["extra_us_per_launch"] = extra_microseconds;
  state.SetLabel(absl::StrFormat("%.2f us more than a bare launch, for a goal of 5 us: %s",
                                 extra_microseconds, Verdict(extra_microseconds <= 5)));
}

void Configure(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(10)->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(Transfer, pinned_upload, true, true)->Apply(Configure);
BENCHMARK_CAPTURE(Transfer, pinned_download, false, true)->Apply(Configure);
BENCHMARK_CAPTURE(Transfer, pageable_upload, true, false)->Apply(Configure);
BENCHMARK_CAPTURE(Transfer, pageable_download, false, false)->Apply(Configure);
BENCHMARK(Launches)->Apply(Configure);

}  // namespace
}  // namespace chorus

BENCHMARK_MAIN();
