#include <cmath>
#include <numeric>
#include <thread>

#include "chorus/runtime/collective/combine.h"
#include "chorus/runtime/collective/shared_memory_collectives.h"
#include "chorus/runtime/host/host_platform.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

constexpr int kReplicas = 4;
using Values = std::vector<int32_t>;
using Body = std::function<absl::Status(Communicator&, CommandQueue&, int replica,
                                        DeviceMemory input, DeviceMemory output)>;

struct Outcome {
  std::vector<Values> outputs;
  std::vector<absl::Status> statuses;
};

// Replica r's input is 100 r, 100 r + 1 and so on. A failure cancels the others, as in the runtime.
Outcome RunOnAll(size_t input_count, size_t output_count, const Body& body) {
  std::vector<Cancellation> cancellations(kReplicas);
  const auto session = MakeSharedMemoryCollectives()->Begin(1, {{0, 0}, {1, 1}, {2, 2}, {3, 3}});
  const auto executors = Unwrap(MakeHostPlatform()->CreateExecutors(kReplicas));
  Outcome outcome = {std::vector(kReplicas, Values(output_count, -1)),
                     std::vector<absl::Status>(kReplicas)};
  std::vector<std::jthread> threads;
  threads.reserve(kReplicas);
  for (int replica = 0; replica < kReplicas; ++replica) {
    threads.emplace_back([&, replica] {
      Values input(input_count);
      std::iota(input.begin(), input.end(), 100 * replica);
      const auto memory = [](Values& values) {
        return DeviceMemory{values.data(), 4 * std::ssize(values)};
      };
      absl::Status& status = outcome.statuses[replica];
      status =
          body(session->Join(replica, cancellations[replica]), **executors[replica]->CreateQueue(),
               replica, memory(input), memory(outcome.outputs[replica]));
      session->Leave(replica, status.ok());
      if (status.ok()) return;
      for (Cancellation& cancellation : cancellations) cancellation.Cancel(status);
    });
  }
  threads.clear();
  return outcome;
}

// Two groups, one of them out of order.
std::vector<int> GroupOf(int replica) {
  return replica % 2 == 0 ? std::vector{0, 2} : std::vector{3, 1};
}

TEST_CASE("all-reduce works in place, at any size, again and again") {
  const size_t count = GENERATE(0, 1, 17, 10'001);
  const Outcome outcome =
      RunOnAll(count, count,
               [](Communicator& peers, CommandQueue& queue, int replica, DeviceMemory input,
                  DeviceMemory output) {
                 const ReduceBuffer first = {ElementType::kS32, input, output};
                 const ReduceBuffer in_place = {ElementType::kS32, output, output};
                 absl::Status status =
                     peers.AllReduce(queue, GroupOf(replica), Reduction::kSum, {&first, 1});
                 for (int round = 0; round < 50; ++round)
                   status.Update(peers.AllReduce(queue, std::vector{2, 1, 0, 3}, Reduction::kMax,
                                                 {&in_place, 1}));
                 return status;
               });
  Values expected(count);
  for (size_t i = 0; i < count; ++i) expected[i] = 400 + 2 * static_cast<int32_t>(i);
  CHECK(outcome.outputs == std::vector(kReplicas, expected));
}

TEST_CASE("the other collectives follow the group's order") {
  CHECK(RunOnAll(1, 2,
                 [](Communicator& peers, CommandQueue& queue, int replica, DeviceMemory input,
                    DeviceMemory output) {
                   return peers.AllGather(queue, GroupOf(replica), input, output);
                 })
            .outputs == std::vector<Values>{{0, 200}, {300, 100}, {0, 200}, {300, 100}});
  CHECK(RunOnAll(2, 1,
                 [](Communicator& peers, CommandQueue& queue, int replica, DeviceMemory input,
                    DeviceMemory output) {
                   return peers.ReduceScatter(queue, GroupOf(replica), Reduction::kSum,
                                              {ElementType::kS32, input, output});
                 })
            .outputs == std::vector<Values>{{200}, {402}, {202}, {400}});
  CHECK(RunOnAll(2, 2,
                 [](Communicator& peers, CommandQueue& queue, int replica, DeviceMemory input,
                    DeviceMemory output) {
                   return peers.AllToAll(queue, GroupOf(replica), input, output);
                 })
            .outputs == std::vector<Values>{{0, 200}, {301, 101}, {1, 201}, {300, 100}});
  CHECK(RunOnAll(2, 2,
                 [](Communicator& peers, CommandQueue& queue, int, DeviceMemory input,
                    DeviceMemory output) {
                   return peers.Permute(queue, std::vector<std::pair<int, int>>{{1, 0}, {3, 1}},
                                        input, output);
                 })
            .outputs == std::vector<Values>{{100, 101}, {300, 301}, {0, 0}, {0, 0}});
}

TEST_CASE("replicas that reach different collectives all fail") {
  const Outcome outcome = RunOnAll(4, 16,
                                   [](Communicator& peers, CommandQueue& queue, int replica,
                                      DeviceMemory input, DeviceMemory output) {
                                     const std::vector everyone = {0, 1, 2, 3};
                                     return replica == 2
                                                ? peers.AllToAll(queue, everyone, input, output)
                                                : peers.AllGather(queue, everyone, input, output);
                                   });
  for (const absl::Status& status : outcome.statuses)
    REQUIRE_ERROR(status, kFailedPrecondition, "all-gather and all-to-all");
}

TEST_CASE("reductions keep NaNs and signs, and wrap") {
  const auto combine = []<class T>(ElementType type, Reduction reduction, T a, T b) {
    T out{};
    Unwrap(FindCombiner(type, reduction))(&out, &a, &b, 1);
    return out;
  };
  CHECK(std::isnan(combine(ElementType::kF32, Reduction::kMax, NAN, 1.0F)));
  CHECK(std::isnan(combine(ElementType::kF32, Reduction::kMin, 1.0F, NAN)));
  CHECK(combine(ElementType::kS8, Reduction::kMin, int8_t{-3}, int8_t{2}) == -3);
  CHECK(combine(ElementType::kU16, Reduction::kProduct, uint16_t{65535}, uint16_t{65535}) == 1);
  CHECK(combine(ElementType::kBF16, Reduction::kSum, uint16_t{0x3F80}, uint16_t{0x3F80}) == 0x4000);
  REQUIRE_ERROR(FindCombiner(ElementType::kF32, Reduction::kXor), kUnimplemented, "f32");
}

}  // namespace
}  // namespace chorus::testing
