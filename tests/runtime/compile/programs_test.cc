#include <filesystem>

#include "tests/runtime/compile/harness.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

void CheckAll(const MachineOptions& options) {
  int count = 0;
  for (const auto& entry :
       std::filesystem::directory_iterator(TestFile("runtime/compile/programs"))) {
    INFO(entry.path().filename().string());
    CHECK(CaseFailure(entry.path(), options) == "");
    ++count;
  }
  CHECK(count >= 10);
}

TEST_CASE("exported programs give JAX's results") { CheckAll({}); }

TEST_CASE("exported programs read nothing beyond their parameters and results") {
  const ScopedVariable limit("CHORUS_MAX_ISA", GENERATE("avx512", "avx2"));
  CheckAll({.placement = Placement::kAtPageEnd});
}

TEST_CASE("exported programs give them with AVX2, and with every check and poisoning") {
  const ScopedVariable limit("CHORUS_MAX_ISA", "avx2");
  CheckAll({.compiler = kStrict});
}

}  // namespace
}  // namespace chorus::testing
