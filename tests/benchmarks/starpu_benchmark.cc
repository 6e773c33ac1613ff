// The baseline for dispatch: StarPU, with one task for each tiny execution.

#include <benchmark/benchmark.h>
#include <starpu.h>

#include <cstdlib>

namespace chorus::benchmarks {
namespace {

void AddOne(void** buffers, void* /*argument*/) {
  auto* values = reinterpret_cast<float*>(STARPU_VECTOR_GET_PTR(buffers[0]));
  for (int i = 0; i < 4; ++i) values[i] += 1;
}

void RunTasks(benchmark::State& state, bool await_each) {
  setenv("STARPU_SILENT", "1", 0);
  starpu_conf conf;
  starpu_conf_init(&conf);
  // Its workers spin, so it is fastest with a core left for the submitting thread.
  conf.ncpus = 1;
  conf.nopencl = conf.ncuda = 0;
  if (starpu_init(&conf) != 0) return state.SkipWithError("StarPU did not start");
  starpu_codelet codelet;
  starpu_codelet_init(&codelet);
  codelet.cpu_funcs[0] = AddOne;
  codelet.nbuffers = 1;
  codelet.modes[0] = STARPU_RW;
  float values[4] = {};
  starpu_data_handle_t handle = nullptr;
  starpu_vector_data_register(&handle, STARPU_MAIN_RAM, reinterpret_cast<uintptr_t>(values), 4,
                              sizeof(float));

  constexpr int kTasks = 10'000;
  while (state.KeepRunningBatch(kTasks)) {
    for (int i = 0; i < kTasks; ++i) {
      starpu_task* task = starpu_task_create();
      task->cl = &codelet;
      task->handles[0] = handle;
      task->synchronous = await_each ? 1 : 0;
      if (starpu_task_submit(task) != 0) std::abort();
    }
    starpu_task_wait_for_all();
  }
  starpu_data_unregister(handle);
  starpu_shutdown();
}

BENCHMARK_CAPTURE(RunTasks, , false)->Name("chain/baseline")->UseRealTime();
BENCHMARK_CAPTURE(RunTasks, , true)->Name("awaited/baseline")->UseRealTime();

}  // namespace
}  // namespace chorus::benchmarks
