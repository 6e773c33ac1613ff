#include "chorus/actors/future.h"

#include "tests/support/status.h"

namespace chorus::testing {
namespace {

TEST_CASE("a future that has been moved from is ready, with an error") {
  Future<int> first(std::make_shared<detail::FutureState<int>>());
  const Future<int> second = std::move(first);
  CHECK_FALSE(second.ready());
  // NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  CHECK(first.ready());
  REQUIRE_ERROR(first.Get(), kFailedPrecondition, "moved from");
  // NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
}

}  // namespace
}  // namespace chorus::testing
