// Compiled programs on the stand-in's executors, with no actors.

#include <algorithm>
#include <string>
#include <thread>
#include <vector>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/device/compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/compile/cuda/guest_programs.h"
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

TEST_CASE("A program that is run again takes the rank of each run") {
  const FreshStandIn fresh;
  Loaded loop(CountedLoop(50));
  for (const uint32_t rank : {0, 0, 0, 3, 3, 3, 1023, 0})
    CHECK(Unwrap(loop.Run(rank)) == rank * rank + 50 * (rank + 1));
}

// Only the last kernel reads y.
constexpr char kSortAndAdd[] = R"(HloModule m
  less {
    a = f32[] parameter(0)
    b = f32[] parameter(1)
    ROOT c = pred[] compare(a, b), direction=LT
  }
  ENTRY main {
    x = f32[64] parameter(0)
    y = f32[64] parameter(1)
    sorted = f32[64] sort(x), dimensions={0}, to_apply=less
    ROOT sum = f32[64] add(sorted, y)
  })";

TEST_CASE("Only the nodes whose addresses have changed are updated") {
  const FreshStandIn fresh;
  const auto executors = Unwrap(MakeCudaPlatform()->CreateExecutors(1));
  const auto program =
      Unwrap(MakeHloCompiler({.cache_folder = ""})->Compile(kSortAndAdd, {executors}));
  const Cancellation cancellation;
  Replica replica(executors[0]);
  REQUIRE_OK(replica.Run([&](CommandQueue& queue) {
    const DeviceMemory x = Unwrap(replica.Upload(std::vector<float>(64, 10)));
    const DeviceMemory ys[] = {Unwrap(replica.Upload(std::vector<float>(64, 0))),
                               Unwrap(replica.Upload(std::vector<float>(64, 1)))};
    const DeviceMemory sum = Unwrap(replica.Allocate(x.size));
    const DeviceMemory scratch = Unwrap(replica.Allocate(program->needs().scratch_bytes[0]));
    std::vector<int64_t> updates;
    for (const int y : {0, 0, 0, 1, 1, 0}) {
      const DeviceMemory parameters[] = {x, ys[y]};
      REQUIRE_OK(program->Run({.parameters = parameters,
                               .results = {&sum, 1},
                               .scratch = {scratch},
                               .queue = &queue,
                               .cancellation = &cancellation}));
      CHECK(Unwrap(replica.Download<float>(sum)) == std::vector<float>(64, 10 + y));
      updates.push_back(Calls("cuGraphExecKernelNodeSetParams"));
    }
    CHECK(updates == std::vector<int64_t>{0, 0, 0, 1, 1, 2});
    return absl::OkStatus();
  }));
  CHECK(Calls("cuGraphLaunch") == 5);
}

TEST_CASE("A graph is right after its memory has been freed, and its addresses reused") {
  const FreshStandIn fresh({.reuse_addresses = true});
  const auto executors = Unwrap(MakeCudaPlatform()->CreateExecutors(1));
  const auto program =
      Unwrap(MakeHloCompiler({.cache_folder = ""})->Compile(kSortAndDouble, {executors}));
  const Cancellation cancellation;
  std::vector<void*> inputs;
  for (int round = 0; round < 6; ++round) {
    {
      Replica replica(executors[0]);
      REQUIRE_OK(replica.Run([&](CommandQueue& queue) {
        const Literal unsorted = Unsorted(round);
        const auto values = unsorted.data<float>();
        const DeviceMemory x = Unwrap(replica.Upload(std::vector(values.begin(), values.end())));
        const DeviceMemory y = Unwrap(replica.Allocate(x.size));
        const DeviceMemory scratch = Unwrap(replica.Allocate(program->needs().scratch_bytes[0]));
        inputs.push_back(x.address);
        REQUIRE_OK(program->Run({.parameters = {&x, 1},
                                 .results = {&y, 1},
                                 .scratch = {scratch},
                                 .queue = &queue,
                                 .cancellation = &cancellation}));
        CHECK(Literal::Array<float>({64}, Unwrap(replica.Download<float>(y))) ==
              SortedAndDoubled(round));
        return absl::OkStatus();
      }));
    }
    // An allocation that cannot fit waits for the frees.
    REQUIRE_FALSE(executors[0]->Allocate(MemoryKind::kDevice, int64_t{1} << 40).ok());
  }
  // The last block to be freed is the first to be reused, so the buffers trade addresses.
  CHECK(inputs[2] != inputs[3]);
  CHECK(std::count(inputs.begin(), inputs.end(), inputs[0]) > 1);
  CHECK(Calls("cuGraphInstantiateWithFlags") == 1);
  CHECK(Calls("cuGraphLaunch") == 5);
}

TEST_CASE("The host stays a few iterations ahead of a busy device, so cancelling is prompt") {
  const FreshStandIn fresh;
  Loaded loop(CountedLoop(1'000'000));
  stand_in::SetPaused(true);
  absl::StatusOr<uint32_t> total;
  std::jthread host([&] { total = loop.Run(); });
  while (Calls("cuEventQuery") == 0) std::this_thread::yield();
  const int64_t issued = stand_in::IssuedWork().kernels;
  loop.cancellation.Cancel(Cancelled("enough"));
  stand_in::SetPaused(false);
  host.join();
  REQUIRE_ERROR(total, kCancelled, "enough");
  CHECK(issued < 16);
  CHECK(stand_in::IssuedWork().kernels == issued);
}

}  // namespace
}  // namespace chorus::testing
