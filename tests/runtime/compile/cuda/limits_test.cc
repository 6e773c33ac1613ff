// The default limits on a GPU's memory, of which others hold a part.

#include <cstdint>
#include <memory>

#include "chorus/actors/client.h"
#include "chorus/runtime/compile/hlo_compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

constexpr int64_t kCardBytes = 64 << 20;
// Just over a power of two, so the allocator rounds it up by as much as it ever does.
constexpr int64_t kBlockBytes = (256 << 10) + 1;

absl::StatusOr<Handle> UploadBytes(Client& client, int64_t size) {
  return client.Call(Upload{.values = {Unwrap(Literal::Zeros(Shape::Of<uint8_t>({size})))},
                            .reply = ReplyWhen::kDone});
}

TEST_CASE("At the limit an execution is refused, and keeps what it would have consumed") {
  const int64_t foreign_bytes = GENERATE(0, kCardBytes / 2);
  const FreshStandIn fresh({.device_bytes = kCardBytes, .foreign_bytes = foreign_bytes});
  const auto runtime =
      Unwrap(Runtime::Start({.platform = "cuda",
                             .compiler = MakeHloCompiler({.cache_folder = ""}),
                             .memory = GENERATE(MemoryKind::kDevice, MemoryKind::kUnified)}));
  Client client(*runtime);
  const Program program =
      Unwrap(client.Call(LoadProgram{.text = Cat(R"(
    HloModule m, input_output_alias={ {0}: (0, {}, may-alias) }
    ENTRY main {
      count = s32[] parameter(0)
      one = s32[] constant(1)
      next = s32[] add(count, one)
      zero = u8[] constant(0)
      block = u8[)",
                                                 kBlockBytes, R"(] broadcast(zero), dimensions={}
      ROOT result = (s32[], u8[)",
                                                 kBlockBytes, R"(]) tuple(next, block)
    })")}));

  Handle count = Unwrap(client.Call(Upload{.values = {Literal::Scalar<int32_t>(0)}}));
  // Uploads take most of the memory, since they are quicker than kernels here.
  const int64_t blocks = (kCardBytes - foreign_bytes) * 3 / 4 / kBlockBytes;
  for (int64_t i = 0; i < blocks; ++i) REQUIRE_OK(UploadBytes(client, kBlockBytes));
  int32_t executions = 0;
  absl::StatusOr<Handles> results;
  while ((results = client.Call(
              Execute{.program = program.id, .arguments = {count}, .reply = ReplyWhen::kDone}))
             .ok()) {
    count = results->handles[0];
    ++executions;
  }
  REQUIRE_ERROR(results, kResourceExhausted, "limit");
  CHECK(executions > 0);
  CHECK(Unwrap(client.Call(Download{count})) == Literal::Scalar<int32_t>(executions));
}

TEST_CASE("Unified memory exceeds the card's only if its limit says so") {
  const bool asked = GENERATE(true, false);
  const FreshStandIn fresh({.device_bytes = 1 << 20, .oversubscription = asked});
  const auto runtime = Unwrap(Runtime::Start({.platform = "cuda",
                                              .memory = MemoryKind::kUnified,
                                              .unified_memory_limit = asked ? 4 << 20 : 0}));
  Client client(*runtime);
  CHECK(UploadBytes(client, 2 << 20).status().code() ==
        (asked ? absl::StatusCode::kOk : absl::StatusCode::kResourceExhausted));
}

}  // namespace
}  // namespace chorus::testing
