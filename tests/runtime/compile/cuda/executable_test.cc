// Compiled programs on the stand-in's executors, with no actors.

#include <thread>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/device/compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/cuda/replica.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using stand_in::Calls;

/// A program with no parameters and one array as its result, on a clone of its executor.
class Loaded {
 public:
  explicit Loaded(const std::string& text)
      : executors_(Unwrap(MakeCudaPlatform()->CreateExecutors(1))),
        program_(Unwrap(MakeHloCompiler({.cache_folder = ""})->Compile(text, {executors_}))),
        replica_(executors_[0]->Clone()),
        result_(Unwrap(replica_.Allocate(program_->signature().result.device_bytes()))),
        scratch_(Unwrap(replica_.Allocate(program_->needs().scratch_bytes[0]))) {}

  /// The result's first element.
  absl::StatusOr<uint32_t> Run(int rank = 0) {
    std::vector<uint32_t> values;
    CHORUS_RETURN_IF_ERROR(replica_.Run([&](CommandQueue& queue) -> absl::Status {
      CHORUS_RETURN_IF_ERROR(program_->Run({.replica = rank,
                                            .replica_count = 1024,
                                            .results = {&result_, 1},
                                            .scratch = {scratch_},
                                            .queue = &queue,
                                            .cancellation = &cancellation}));
      CHORUS_ASSIGN_OR_RETURN(values, replica_.Download<uint32_t>(result_));
      return absl::OkStatus();
    }));
    return values[0];
  }

  Cancellation cancellation;

 private:
  const std::vector<std::shared_ptr<Executor>> executors_;
  const std::shared_ptr<const Executable> program_;
  Replica replica_;
  const DeviceMemory result_;
  const DeviceMemory scratch_;
};

/// A loop that starts from the square of the rank, and adds the rank and one `trips` times.
std::string CountedLoop(int trips) {
  return Cat(R"(HloModule m
    step {
      state = (s32[], u32[]) parameter(0)
      i = s32[] get-tuple-element(state), index=0
      total = u32[] get-tuple-element(state), index=1
      one = s32[] constant(1)
      next = s32[] add(i, one)
      rank = u32[] replica-id()
      unit = u32[] constant(1)
      more = u32[] add(rank, unit)
      sum = u32[] add(total, more)
      ROOT result = (s32[], u32[]) tuple(next, sum)
    }
    unfinished {
      state = (s32[], u32[]) parameter(0)
      i = s32[] get-tuple-element(state), index=0
      limit = s32[] constant()",
             trips, R"()
      ROOT less = pred[] compare(i, limit), direction=LT
    }
    ENTRY main {
      zero = s32[] constant(0)
      rank = u32[] replica-id()
      first = u32[] multiply(rank, rank)
      start = (s32[], u32[]) tuple(zero, first)
      end = (s32[], u32[]) while(start), condition=unfinished, body=step
      ROOT total = u32[] get-tuple-element(end), index=1
    })");
}

TEST_CASE("A graph is replayed only for the rank that it was captured with") {
  const FreshStandIn fresh;
  Loaded loop(CountedLoop(50));
  for (const uint32_t rank : {0, 0, 0, 3, 3, 3, 1023, 0})
    CHECK(Unwrap(loop.Run(rank)) == rank * rank + 50 * (rank + 1));
  CHECK(Calls("cuGraphLaunch") > 0);
}

TEST_CASE("The host stays a few iterations ahead of a busy device, so cancelling is prompt") {
  const FreshStandIn fresh;
  Loaded loop(CountedLoop(1'000'000));
  stand_in::SetPaused(true);
  absl::StatusOr<uint32_t> total;
  std::jthread host([&] { total = loop.Run(); });
  while (Calls("cuEventQuery") == 0) std::this_thread::yield();
  const int64_t issued = Calls("cuLaunchKernel") + Calls("cuGraphLaunch");
  loop.cancellation.Cancel(Cancelled("enough"));
  stand_in::SetPaused(false);
  host.join();
  REQUIRE_ERROR(total, kCancelled, "enough");
  CHECK(issued < 16);
  CHECK(Calls("cuLaunchKernel") + Calls("cuGraphLaunch") == issued);
}

}  // namespace
}  // namespace chorus::testing
