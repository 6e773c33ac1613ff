// How graphs are built and updated, as the stand-in sees it.

#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "chorus/actors/client.h"
#include "chorus/runtime/compile/hlo_compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/compile/cuda/guest_programs.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/on_cuda.h"
#include "tests/runtime/compile/cuda/programs.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using stand_in::Calls;

// Nothing is poisoned here, since a fill ends a graph.
struct WithGraphs : OnCuda {
  WithGraphs() : OnCuda({}, {.cache_folder = ""}) {}

  Handle Execute(Handle x) {
    return Unwrap(client.Call(chorus::Execute{program.id, {x}})).handles[0];
  }

  /// Keeps the argument and the result, so that the next round has other addresses.
  void RunAndKeep(int round) {
    const Handle y = Execute(Unwrap(client.Call(Upload{.values = {Unsorted(round)}})));
    CHECK(Unwrap(client.Call(Download{y})) == SortedAndDoubled(round));
  }

  const Program program = Load(kSortAndDouble);
};

TEST_CASE_METHOD(WithGraphs, "A client that keeps its results gets one graph, and no capture") {
  RunAndKeep(0);
  const int64_t launches = Calls("cuLaunchKernel");
  CHECK(Calls("cuGraphCreate") == 0);
  for (int round = 1; round < 12; ++round) RunAndKeep(round);
  CHECK(Calls("cuGraphInstantiateWithFlags") == 1);
  CHECK(Calls("cuGraphLaunch") == 11);
  CHECK(Calls("cuLaunchKernel") == launches);
  CHECK(stand_in::IssuedWork().kernels == 12 * launches);
  CHECK(Calls("cuStreamBeginCapture") == 0);
}

TEST_CASE_METHOD(WithGraphs, "An update leaves the launches that are queued as they were") {
  std::vector<Handle> arguments, results;
  for (int round = 0; round < 6; ++round) {
    arguments.push_back(
        Unwrap(client.Call(Upload{.values = {Unsorted(round)}, .reply = ReplyWhen::kDone})));
  }
  stand_in::SetPaused(true);
  for (const Handle x : arguments) results.push_back(Execute(x));
  while (Calls("cuGraphLaunch") < 5) std::this_thread::yield();
  stand_in::SetPaused(false);
  for (int round = 0; round < 6; ++round)
    CHECK(Unwrap(client.Call(Download{results[round]})) == SortedAndDoubled(round));
}

TEST_CASE_METHOD(WithGraphs,
                 "After a graph fails its kernels are launched, and it is built again") {
  stand_in::FailCall(GENERATE("cuGraphCreate", "cuGraphAddKernelNode",
                              "cuGraphInstantiateWithFlags", "cuGraphExecKernelNodeSetParams"),
                     stand_in::kUnknownError);
  for (int round = 0; round < 6; ++round) RunAndKeep(round);
  CHECK_FALSE(stand_in::CancelFailure());
  CHECK(Calls("cuGraphLaunch") == 4);
}

TEST_CASE_METHOD(WithGraphs, "Graphs give the host's results") {
  for (const auto& modules : {ScatterPrograms(4), SortPrograms(3)}) {
    for (const std::string& module : modules) CheckAgainstHost(client, module, 3);
  }
  CHECK(Calls("cuGraphLaunch") > 0);
}

}  // namespace
}  // namespace chorus::testing
