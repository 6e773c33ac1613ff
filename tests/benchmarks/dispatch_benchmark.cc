// The cost of a request: tiny executions, and handles.

#include <caf/send.hpp>
#include <ctime>

#include "tests/benchmarks/actor_support.h"

namespace chorus::benchmarks {
namespace {

constexpr int kBatch = 10'000;

absl::Status AddOne(const KernelCall& call) {
  for (float& value : call.outputs[0].as<float>()) value += 1;
  return absl::OkStatus();
}

// Each execution takes the last one's result, and the actor waits for it.
struct AwaitedChain {
  void Continue(Driver& self, Handle value, int left) const {
    if (left == 0) return;
    self.Ask(service, Execute{.program = program, .arguments = {value}, .reply = ReplyWhen::kDone},
             [this, &self, left](const Handles& results) {
               Continue(self, results.handles[0], left - 1);
             });
  }

  ServiceActor service;
  ProgramId program;
};

// Each execution updates one value in place, and the actor waits only for the end of the chain.
void StreamChain(Driver& self, const ServiceActor& service, ProgramId program, Handle value) {
  for (int i = 0; i < kBatch; ++i)
    caf::anon_send(
        service,
        Execute{.program = program, .arguments = {value}, .donations = {Donation::kUpdate}});
  self.Ask(service, Download{value}, [](const Literal& sum) {
    if (sum.AsDouble() != kBatch) Check(absl::DataLossError("the chain has lost an execution"));
  });
}

void RunChain(benchmark::State& state, bool awaited) {
  const auto runtime = Must(Runtime::Start({.kernels = {{"add", AddOne}}}));
  Client client(*runtime);
  const Shape shape = Shape::Of<float>({4});
  const Program add = Must(client.Call(LoadKernel{
      .name = "add", .parameters = {shape}, .result = shape, .aliases = {{0, 0}}, .brief = true}));
  const AwaitedChain chain = {runtime->endpoints().service, add.id};
  while (state.KeepRunningBatch(kBatch)) {
    const Handle start = Must(client.Call(Allocate{shape}));
    Driver::Start(*runtime, [&](Driver& self) {
      awaited ? chain.Continue(self, start, kBatch)
              : StreamChain(self, chain.service, add.id, start);
    }).get();
  }
}

// A millisecond of the thread's own time, so that sharing a core shows.
absl::Status WorkAMillisecond(const KernelCall& /*call*/) {
  const auto used = [] {
    timespec time = {};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return absl::DurationFromTimespec(time);
  };
  for (const absl::Duration end = used() + absl::Milliseconds(1); used() < end;) {
  }
  return absl::OkStatus();
}

// Independent executions, each placed on whichever replica is least busy.
void SpreadExecutions(benchmark::State& state, int replicas) {
  constexpr int kExecutions = 200;
  const auto runtime =
      Must(Runtime::Start({.replicas = replicas, .kernels = {{"work", WorkAMillisecond}}}));
  Client client(*runtime);
  const Execute work = {.program = Must(client.Call(LoadKernel{"work"})).id,
                        .reply = ReplyWhen::kDone,
                        .least_busy = true};
  while (state.KeepRunningBatch(kExecutions)) {
    std::vector<Future<Handles>> answers;
    answers.reserve(kExecutions);
    for (int i = 0; i < kExecutions; ++i) answers.push_back(client.Send(work));
    for (const Future<Handles>& answer : answers) Must(answer.Get());
  }
}

struct HandleCycle {
  void Continue(Driver& self, int left) const {
    if (left == 0) return;
    self.Ask(service, Register{{buffer}}, [this, &self, left](Handle handle) {
      self.Ask(service, Resolve{handle}, [this, &self, left, handle](const Lease&) {
        self.Ask(service, Release{{handle}},
                 [this, &self, left](Done) { Continue(self, left - 1); });
      });
    });
  }

  ServiceActor service;
  ShapedBuffer buffer;
};

void CycleHandles(benchmark::State& state, int live_handles) {
  const auto runtime = Must(Runtime::Start());
  Client client(*runtime);
  std::vector<float> memory(live_handles + 1);
  const auto buffer_at = [&](int index) {
    return ShapedBuffer{.shape = Shape::Of<float>(), .leaves = {{&memory[index], 4}}};
  };
  for (int i = 0; i < live_handles; ++i) {
    const Future<Handle> handle = client.Send(Register{{buffer_at(i)}});
    if (i % 100 == 99) Must(handle.Get());
  }
  const HandleCycle cycle = {runtime->endpoints().service, buffer_at(live_handles)};
  while (state.KeepRunningBatch(kBatch))
    Driver::Start(*runtime, [&](Driver& self) { cycle.Continue(self, kBatch); }).get();
}

BENCHMARK_CAPTURE(RunChain, , false)->Name("chain/chorus")->UseRealTime();
BENCHMARK_CAPTURE(RunChain, , true)->Name("awaited/chorus")->UseRealTime();
BENCHMARK_CAPTURE(SpreadExecutions, , 1)->Name("placed/baseline")->UseRealTime();
BENCHMARK_CAPTURE(SpreadExecutions, , 2)->Name("placed/chorus")->UseRealTime();
BENCHMARK_CAPTURE(CycleHandles, , 1'000)
    ->Name("handles/baseline")
    ->UseRealTime()
    ->Iterations(5 * kBatch);
BENCHMARK_CAPTURE(CycleHandles, , 1'000'000)
    ->Name("handles/chorus")
    ->UseRealTime()
    ->Iterations(5 * kBatch);

}  // namespace
}  // namespace chorus::benchmarks
