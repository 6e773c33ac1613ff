// Fails each driver and library call of a replicated run over feeds, one after another.

#include "chorus/actors/client.h"
#include "chorus/runtime/compile/hlo_compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

constexpr int kReplicas = 2;
constexpr int kSteps = 3;
constexpr int kSide = 16;

// Each step adds every replica's item, times a matrix of ones, to the total.
constexpr char kAccumulate[] =
    R"(HloModule accumulate, input_output_alias={ {0}: (0, {}, may-alias) }
  sum {
    a = f32[] parameter(0)
    b = f32[] parameter(1)
    ROOT c = f32[] add(a, b)
  }
  ENTRY main {
    total = f32[16,16] parameter(0)
    ones = f32[16,16] parameter(1)
    item = f32[16,16] parameter(2)
    magnitude = f32[16,16] abs(item)
    product = f32[16,16] dot(magnitude, ones), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    own = f32[16,16] abs(product)
    shared = f32[16,16] all-reduce(own), replica_groups={}, to_apply=sum
    next = f32[16,16] add(total, shared)
    corner = f32[1,1] slice(next), slice={[15:16], [15:16]}
    ROOT result = (f32[16,16], f32[1,1]) tuple(next, corner)
  })";

Literal Filled(float value) {
  return Literal::Array<float>({kSide, kSide}, std::vector<float>(kSide * kSide, value));
}

/// OK if all went well. A wrong value fails the test, and a hang gives DeadlineExceeded.
absl::Status RunOnce(const std::shared_ptr<Compiler>& compiler, MemoryKind memory) {
  const Control control = {.timeout = absl::Seconds(60)};
  CHORUS_ASSIGN_OR_RETURN(const auto runtime, Runtime::Start({.platform = "cuda",
                                                              .replicas = kReplicas,
                                                              .compiler = compiler,
                                                              .memory = memory,
                                                              .staging_bytes = 64 << 10}));
  Client client(*runtime);
  CHORUS_ASSIGN_OR_RETURN(const Program program,
                          client.Call(LoadProgram{.text = kAccumulate, .control = control}));
  CHORUS_ASSIGN_OR_RETURN(const Handle total,
                          client.Call(Upload{.values = {Filled(0)}, .control = control}));
  CHORUS_ASSIGN_OR_RETURN(const Handle ones,
                          client.Call(Upload{.values = {Filled(1)}, .control = control}));
  CHORUS_ASSIGN_OR_RETURN(const Handles last, client.Call(RunOverFeeds{.program = program.id,
                                                                       .arguments = {total, ones},
                                                                       .infeed_parameters = {2},
                                                                       .outfeed_results = {1},
                                                                       .control = control}));
  for (int replica = 0; replica < kReplicas; ++replica) {
    const Enqueue items = {.items = std::vector(kSteps, Filled(replica + 1)), .control = control};
    CHORUS_RETURN_IF_ERROR(client.SendToInfeed(replica, items).Get().status());
    CHORUS_RETURN_IF_ERROR(client.SendToInfeed(replica, Close{control}).Get().status());
  }
  constexpr float kPerStep = kSide * (1 + 2);
  for (int replica = 0; replica < kReplicas; ++replica) {
    for (int step = 1; step <= kSteps; ++step) {
      CHORUS_ASSIGN_OR_RETURN(const Items got,
                              client.SendToOutfeed(replica, Dequeue{.control = control}).Get());
      CHECK(got.items[0].AsDouble() == step * kPerStep);
    }
    CHORUS_ASSIGN_OR_RETURN(
        const Literal result,
        client.Call(Download{.handle = last.handles[0], .replica = replica, .control = control}));
    CHECK(result == Filled(kSteps * kPerStep));
  }
  return absl::OkStatus();
}

TEST_CASE("Failing each call of a replicated run over feeds never hangs, leaks or lies") {
  const auto [devices, error, memory] = GENERATE(table<int, int, MemoryKind>({
      {2, stand_in::kUnknownError, MemoryKind::kDevice},
      {2, stand_in::kIllegalAddress, MemoryKind::kDevice},
      {1, stand_in::kOutOfMemory, MemoryKind::kUnified},
  }));
  const TemporaryFolder cache;
  const std::shared_ptr<Compiler> compiler = MakeHloCompiler({.cache_folder = cache.path()});
  int64_t failures = 0;
  for (int64_t skip = 0;; ++skip) {
    CAPTURE(devices, error, skip);
    const FreshStandIn fresh({.devices = devices});
    stand_in::FailCall("", error, skip);
    const absl::Status status = RunOnce(compiler, memory);
    CAPTURE(status.ToString());
    REQUIRE_FALSE(absl::IsDeadlineExceeded(status));
    failures += !status.ok();
    if (stand_in::CancelFailure()) {
      REQUIRE_OK(status);
      break;
    }
  }
  CHECK(failures > 100);
}

}  // namespace
}  // namespace chorus::testing
