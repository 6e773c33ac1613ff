// The cost of a request: tiny executions, and handles.

#include "tests/benchmarks/actor_support.h"

namespace chorus::benchmarks {
namespace {

constexpr int kBatch = 10'000;

absl::Status AddOne(const KernelCall& call) {
  for (float& value : call.outputs[0].as<float>()) value += 1;
  return absl::OkStatus();
}

// Each execution takes the last one's result. The actor waits for its handle, and for the work
// too only if `reply` says so.
struct Chain {
  void Continue(Driver& self, Handle value, int left) const {
    if (left == 0) return self.Ask(service, Await{{value}}, [](Done) {});
    self.Ask(service, Execute{.program = program, .arguments = {value}, .reply = reply},
             [this, &self, left](const Handles& results) {
               Continue(self, results.handles[0], left - 1);
             });
  }

  ServiceActor service;
  ProgramId program;
  ReplyWhen reply;
};

void RunChain(benchmark::State& state, ReplyWhen reply) {
  const auto runtime = Must(Runtime::Start({.kernels = {{"add", AddOne}}}));
  Client client(*runtime);
  const Shape shape = Shape::Of<float>({4});
  const Program add = Must(client.Call(LoadKernel{
      .name = "add", .parameters = {shape}, .result = shape, .aliases = {{0, 0}}, .brief = true}));
  const Chain chain = {runtime->endpoints().service, add.id, reply};
  while (state.KeepRunningBatch(kBatch)) {
    const Handle start = Must(client.Call(Allocate{shape}));
    Driver::Start(*runtime, [&](Driver& self) { chain.Continue(self, start, kBatch); }).get();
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

BENCHMARK_CAPTURE(RunChain, , ReplyWhen::kAccepted)->Name("chain/chorus")->UseRealTime();
BENCHMARK_CAPTURE(RunChain, , ReplyWhen::kDone)->Name("awaited/chorus")->UseRealTime();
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
