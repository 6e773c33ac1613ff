#include <absl/strings/str_replace.h>
#include <cuda.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <numeric>
#include <thread>

#include "chorus/runtime/collective/combine.h"
#include "chorus/runtime/collective/communicator.h"
#include "chorus/runtime/core/half.h"
#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/cuda/cuda_executor.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/cuda/reduce_kernels.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/cuda/assembler.h"
#include "tests/runtime/cuda/replica.h"
#include "tests/support/captured_errors.h"
#include "tests/support/pump.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using enum ElementType;
using Bytes = std::vector<uint8_t>;
using Ints = std::vector<int32_t>;

#ifdef CHORUS_HAS_NCCL
constexpr bool kHasNccl = true;
#else
constexpr bool kHasNccl = false;
#endif

/// Replicas that run one collective at a time, each on a thread.
class Team {
 public:
  static constexpr int kSize = 4;
  using Collective = std::function<absl::Status(Communicator&, CommandQueue&, int rank,
                                                DeviceMemory input, DeviceMemory output)>;

  absl::Status Start(int size = kSize, const TaskQueueFactory& queues = MakeThreadQueue) {
    const auto platform = MakeCudaPlatform(queues);
    CHORUS_ASSIGN_OR_RETURN(const auto executors, platform->CreateExecutors(size));
    CHORUS_ASSIGN_OR_RETURN(collectives_, platform->CreateCollectives(executors));
    for (const auto& executor : executors) replicas_.emplace_back(executor->Clone());
    return absl::OkStatus();
  }

  Executor& executor(int replica) { return replicas_[replica].executor(); }

  /// Each rank's output on the replicas of `list`, or the first failure, which cancels the others.
  template <class T>
  absl::StatusOr<std::vector<std::vector<T>>> Run(const std::vector<std::vector<T>>& inputs,
                                                  size_t output_count, const Collective& collective,
                                                  const std::vector<int>& list = {0, 1, 2, 3}) {
    std::vector<Participant> participants;
    for (const int executor : list) participants.push_back({10 + executor, executor});
    const auto session = collectives_->Begin(++launches_, participants);
    Cancellation first_failure;
    std::vector<Cancellation> cancellations(list.size());
    std::vector<std::vector<T>> outputs(list.size());
    const auto work = [&](int index, CommandQueue& queue) -> absl::Status {
      Replica& replica = replicas_[list[index]];
      // Allocating host memory drains the device, so nothing does between upload and download.
      CHORUS_ASSIGN_OR_RETURN(const auto output, replica.Allocate(output_count * sizeof(T)));
      CHORUS_ASSIGN_OR_RETURN(const auto host,
                              replica.Allocate(output.size, MemoryKind::kPinnedHost));
      CHORUS_ASSIGN_OR_RETURN(const auto input, replica.Upload(inputs[index]));
      CHORUS_RETURN_IF_ERROR(
          collective(session->Join(index, cancellations[index]), queue, index, input, output));
      CHORUS_RETURN_IF_ERROR(queue.Fill(input, 0));  // Nobody may still need it.
      CHORUS_RETURN_IF_ERROR(queue.CopyToHost(output, host.address));
      CHORUS_RETURN_IF_ERROR(queue.Synchronize());
      outputs[index].assign(static_cast<T*>(host.address),
                            static_cast<T*>(host.address) + output_count);
      return absl::OkStatus();
    };
    std::vector<std::jthread> threads;
    for (int index = 0; index < std::ssize(list); ++index) {
      threads.emplace_back([&, index] {
        const absl::Status status =
            replicas_[list[index]].Run([&](auto& queue) { return work(index, queue); });
        session->Leave(index, status.ok());
        if (status.ok() || !first_failure.Cancel(status)) return;
        for (Cancellation& cancellation : cancellations) cancellation.Cancel(status);
      });
    }
    threads.clear();
    CHORUS_RETURN_IF_ERROR(first_failure.status());
    return outputs;
  }

 private:
  std::shared_ptr<Collectives> collectives_;
  std::deque<Replica> replicas_;
  std::atomic<uint64_t> launches_ = 0;
};

const std::vector<int> kEveryone = {0, 1, 2, 3};
const std::vector<Ints> kInputs = {
    {0, 1, 2, 3}, {10, 11, 12, 13}, {20, 21, 22, 23}, {30, 31, 32, 33}};
const std::vector<Ints> kSums(Team::kSize, {60, 64, 68, 72});

Team::Collective AllReduce(ElementType type, Reduction reduction) {
  return [=](Communicator& c, CommandQueue& queue, int, DeviceMemory input, DeviceMemory output) {
    const ReduceBuffer buffer = {type, input, output};
    return c.AllReduce(queue, kEveryone, reduction, {&buffer, 1});
  };
}

TEST_CASE("Collectives work on one GPU, on shared GPUs, and through NCCL") {
  const int devices = GENERATE(1, 2, 3, 4);
  const FreshStandIn fresh({.devices = devices});
  Team team;
  REQUIRE_OK(team.Start());
  const auto run = [&](size_t count, const Team::Collective& collective) {
    return Unwrap(team.Run(kInputs, count, collective));
  };
  CHECK(run(4, AllReduce(kS32, Reduction::kSum)) == kSums);
  CHECK(run(4, [](auto& c, auto& queue, int replica, auto input, auto output) {
          // In place, in pairs, with an empty buffer among the others.
          const int pair[] = {replica | 1, replica & 2};
          const ReduceBuffer buffers[] = {{kF32, {}, {}}, {kS32, input, input}};
          CHORUS_RETURN_IF_ERROR(c.AllReduce(queue, pair, Reduction::kMax, buffers));
          return queue.Copy(input, output);
        }) == std::vector{kInputs[1], kInputs[1], kInputs[3], kInputs[3]});
  CHECK(run(1, [](auto& c, auto& queue, int, auto input, auto output) {
          return c.ReduceScatter(queue, kEveryone, Reduction::kSum, {kS32, input, output});
        }) == std::vector<Ints>{{60}, {64}, {68}, {72}});
  CHECK(run(4, [](auto& c, auto& queue, int, auto input, auto output) {
          return c.AllGather(queue, std::vector{3, 1, 0, 2}, input.Slice(4, 4), output);
        }) == std::vector<Ints>(4, {31, 11, 1, 21}));
  CHECK(run(4, [](auto& c, auto& queue, int, auto input, auto output) {
          return c.AllToAll(queue, kEveryone, input, output);
        })[2] == Ints{2, 12, 22, 32});
  CHECK(run(4, [](auto& c, auto& queue, int, auto input, auto output) {
          const std::pair<int, int> pairs[] = {{0, 1}, {1, 0}, {3, 3}};
          return c.Permute(queue, pairs, input, output);
        }) == std::vector{kInputs[1], kInputs[0], Ints(4), kInputs[3]});
  CHECK((stand_in::Calls("ncclReduceScatter") > 0) == (kHasNccl && devices == 4));
}

TEST_CASE("Collectives work on any list of replicas, in any order") {
  const FreshStandIn fresh({.devices = GENERATE(1, 2, 4)});
  Team team;
  REQUIRE_OK(team.Start());
  const auto sum = [](auto& c, auto& queue, int, auto input, auto output) {
    const ReduceBuffer buffer = {kS32, input, output};
    return c.AllReduce(queue, std::vector{0, 1}, Reduction::kSum, {&buffer, 1});
  };
  const auto gather = [](auto& c, auto& queue, int, auto input, auto output) {
    return c.AllGather(queue, std::vector{0, 1}, input.Slice(0, 4), output);
  };
  const auto pass = [](auto& c, auto& queue, int, auto input, auto output) {
    return c.Permute(queue, std::vector{std::pair(0, 1)}, input, output);
  };
  // The same ranks stand for other GPUs each time.
  for (const std::vector<int>& list : {Ints{3, 1}, Ints{1, 3}, Ints{3, 0}, Ints{3, 1}}) {
    CHECK(Unwrap(team.Run(kInputs, 4, sum, list)) == std::vector<Ints>(2, {10, 12, 14, 16}));
    CHECK(Unwrap(team.Run(kInputs, 2, gather, list)) == std::vector<Ints>(2, {0, 10}));
    CHECK(Unwrap(team.Run(kInputs, 4, pass, list)) == std::vector{Ints(4), kInputs[0]});
  }
  absl::StatusOr<std::vector<Ints>> beside;
  {
    const std::jthread other([&] { beside = team.Run(kInputs, 2, gather, {2, 0}); });
    CHECK(Unwrap(team.Run(kInputs, 2, gather, {3, 1})) == std::vector<Ints>(2, {0, 10}));
  }
  CHECK(Unwrap(beside) == std::vector<Ints>(2, {0, 10}));

  const auto lonely = [&](auto& c, auto& queue, int rank, auto input, auto output) {
    return rank == 0 ? sum(c, queue, rank, input, output) : queue.Fill(output, 0);
  };
  REQUIRE_ERROR(team.Run(kInputs, 4, lonely, {3, 1}), kFailedPrecondition,
                "replica 11 finished without joining the all-reduce that replica 13");
}

TEST_CASE("Only so many NCCL cliques stay open, however many lists there have been") {
  const FreshStandIn fresh({.devices = 5});
  Team team;
  REQUIRE_OK(team.Start(5));
  Ints list = {0, 1, 2, 3, 4};
  const auto sum = [ranks = list](auto& c, auto& queue, int, auto input, auto output) {
    const ReduceBuffer buffer = {kS32, input, output};
    return c.AllReduce(queue, ranks, Reduction::kSum, {&buffer, 1});
  };
  // All 24 orders that have the same first member, and then the first of them again.
  for (int round = 0; round < 25; ++round) {
    CHECK(Unwrap(team.Run(std::vector(5, Ints{round}), 1, sum, list))[4] == Ints{5 * round});
    std::next_permutation(list.begin() + 1, list.end());
  }
  const int64_t open =
      stand_in::Calls("ncclCommInitRankConfig") - stand_in::Calls("ncclCommDestroy");
  CHECK(open == (kHasNccl ? 16 * 5 : 0));
}

Bytes Samples(ElementType type, int replica) {
  const double values[] = {0, 1, -2, 3, 0.5, NAN, 100, -0.25, 1};
  Bytes bytes;
  for (int i = 0; i < 9; ++i) {
    const double value = values[i * (replica + 1) % 9];
    const uint64_t bits = type == kF64    ? std::bit_cast<uint64_t>(value)
                          : type == kF32  ? std::bit_cast<uint32_t>(static_cast<float>(value))
                          : type == kPred ? (i >> replica & 1) | (i == 8)
                          : IsInteger(type)
                              ? 0x9E3779B97F4A7C15 * (i + 9 * replica)
                              // Small, so that no partial result is rounded.
                              : (type == kF16 ? FloatToF16 : FloatToBF16)(value == 100 ? 2 : value);
    for (int k = 0; k < HostByteWidth(type); ++k) bytes.push_back(bits >> 8 * k);
  }
  return bytes;
}

/// Exact, except for the sign and payload of a NaN.
std::string Printed(ElementType type, const Bytes& bytes) {
  const Literal array(Shape(type, {9}),
                      Unwrap(HostBuffer::CopyOf(std::as_bytes(std::span(bytes)))));
  return absl::StrReplaceAll(array.ToString(), {{"-nan", "nan"}});
}

TEST_CASE("Every reduction of every type matches the host's") {
  const FreshStandIn fresh({.devices = GENERATE(1, 4)});
  Team team;
  REQUIRE_OK(team.Start());
  for (const auto type :
       {kPred, kS8, kS16, kS32, kS64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64}) {
    for (int number = 0; number <= static_cast<int>(Reduction::kXor); ++number) {
      CAPTURE(Name(type), number);
      const auto reduction = static_cast<Reduction>(number);
      std::vector<Bytes> inputs;
      for (const int replica : kEveryone) inputs.push_back(Samples(type, replica));
      const auto outputs = team.Run(inputs, inputs[0].size(), AllReduce(type, reduction));
      const absl::StatusOr<Combiner> combine = FindCombiner(type, reduction);
      REQUIRE(outputs.status() == combine.status());
      if (!combine.ok()) continue;
      Bytes expected = inputs[0];
      for (int i = 1; i < Team::kSize; ++i)
        (*combine)(expected.data(), expected.data(), inputs[i].data(), 9);
      CHECK(*outputs == std::vector(Team::kSize, outputs->front()));
      CHECK(Printed(type, outputs->front()) == Printed(type, expected));
    }
  }
}

TEST_CASE("Data from other GPUs is reduced in chunks") {
  const FreshStandIn fresh({.devices = 3});
  Team team;
  REQUIRE_OK(team.Start());
  std::vector<int64_t> input(300'001);
  std::iota(input.begin(), input.end(), 0);
  const auto outputs =
      Unwrap(team.Run(std::vector(4, input), input.size(), AllReduce(kS64, Reduction::kSum)));
  for (int64_t& value : input) value *= 4;
  CHECK((outputs == std::vector(4, input)));
}

TEST_CASE("Copies take over when NCCL cannot start, and say so") {
  const FreshStandIn fresh;
  Team team;
  REQUIRE_OK(team.Start());
  const CapturedErrors errors;
  // No other test fails in this way, so the warning is the first of its cause.
  stand_in::FailCall("ncclCommInitRankConfig", CUDA_ERROR_OPERATING_SYSTEM, 2);
  for (int round = 0; round < 2; ++round) {
    CHECK(Unwrap(team.Run(kInputs, 4, AllReduce(kS32, Reduction::kSum))) == kSums);
  }
  CHECK(stand_in::Calls("ncclAllReduce") == 0);
  if (kHasNccl) CHECK_THAT(errors.text(), Contains("instead of NCCL: NCCL failed: a system call"));
}

TEST_CASE("Closing NCCL leaves no context current") {
  const FreshStandIn fresh;
  const bool aborts = GENERATE(true, false);
  {
    Team team;
    REQUIRE_OK(team.Start());
    CHECK(Unwrap(team.Run(kInputs, 4, AllReduce(kS32, Reduction::kSum))) == kSums);
    if (aborts) stand_in::FailCall("ncclCommFinalize", stand_in::kUnknownError);
  }
  CHECK(stand_in::Calls(aborts ? "ncclCommAbort" : "ncclCommDestroy") == (kHasNccl ? 4 : 0));
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  CHECK(current == nullptr);
}

TEST_CASE("Calls that wait for a device are put off while NCCL launches a group") {
  if (!kHasNccl) return;
  const FreshStandIn fresh;
  Pump pump;
  const PumpWhileWaiting pumped(pump);
  Team team;
  REQUIRE_OK(team.Start(Team::kSize, pump.queues()));
  Executor& executor = team.executor(0);
  void* const early = Unwrap(executor.Allocate(MemoryKind::kPinnedHost, 8));
  const std::unique_ptr<TaskQueue> other = pump.queues()("other");

  stand_in::HoldNcclLaunches(true);
  absl::StatusOr<std::vector<Ints>> sums;
  std::jthread runner([&] { sums = team.Run(kInputs, 4, AllReduce(kS32, Reduction::kSum)); });
  // The first group connects, and the second launches.
  while (stand_in::Calls("ncclGroupEnd") < 2) std::this_thread::yield();
  executor.Free(MemoryKind::kPinnedHost, early, 8);
  absl::StatusOr<void*> late;
  absl::Status loaded = absl::UnknownError("not yet");
  const std::unique_ptr<TaskQueue> loader = pump.queues()("loader");
  CHECK(other->Submit([&] { late = executor.Allocate(MemoryKind::kPinnedHost, 8); }).ok());
  CHECK(loader->Submit([&] { loaded = cuda::ReduceKernels::Load(cuda::GpuOf(executor)).status(); })
            .ok());
  while (pump.Step()) {
  }
  CHECK(stand_in::TakeViolations().empty());

  stand_in::HoldNcclLaunches(false);
  runner.join();
  other->Stop();
  loader->Stop();
  CHECK(Unwrap(sums) == kSums);
  REQUIRE_OK(loaded);
  executor.Free(MemoryKind::kPinnedHost, Unwrap(late), 8);
}

TEST_CASE("Losing a GPU during a collective leaves no other waiting") {
  const FreshStandIn fresh({.devices = GENERATE(2, 4)});
  Team team;
  REQUIRE_OK(team.Start());
  const auto result =
      team.Run(kInputs, 4, [](auto& c, auto& queue, int replica, auto in, auto out) {
        if (replica == 1) stand_in::FailQueuedWork(1);
        return AllReduce(kS32, Reduction::kSum)(c, queue, replica, in, out);
      });
  REQUIRE_ERROR(result, kUnavailable, "CUDA device 1 is lost");
}

TEST_CASE("Failing each call of a collective in turn never hangs, leaks or gives a wrong sum") {
  const int devices = GENERATE(2, 4);
  const int error = GENERATE(stand_in::kUnknownError, stand_in::kIllegalAddress);
  for (int64_t skip = 0;; ++skip) {
    CAPTURE(devices, error, skip);
    const FreshStandIn fresh({.devices = devices});
    {
      Team team;
      REQUIRE_OK(team.Start());
      stand_in::FailCall("", error, skip);
      const auto sums = team.Run(kInputs, 4, AllReduce(kS32, Reduction::kSum));
      if (sums.ok()) CHECK(*sums == kSums);
    }
    if (stand_in::CancelFailure()) break;
  }
}

TEST_CASE("ptxas accepts the reduction kernels") {
  CHECK(AssemblerComplaints(cuda::ReduceKernels::Ptx(), GENERATE(75, 80, 90)) == "");
}

}  // namespace
}  // namespace chorus::testing
