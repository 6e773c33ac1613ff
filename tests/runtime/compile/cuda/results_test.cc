// Compares CUDA's results with the host's, and runs the tests of ../arithmetic. It uses whichever
// driver the loader finds, so the same program runs on the stand-in and on a GPU.

#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/programs.h"
#include "tests/support/status.h"

namespace chorus::testing {

std::vector<Literal> RunProgram(const std::string& text, const std::vector<Literal>& arguments) {
  INFO(text);
  const std::unique_ptr<Runtime> runtime = StartCheckingRuntime("cuda");
  Client client(*runtime);
  return Unwrap(client.Run(Unwrap(client.Call(LoadProgram{.text = text})), arguments));
}

namespace {

// The stand-in changes the order of warps with each launch, and later runs replay graphs.
void CheckAll(const std::vector<std::string>& modules, int runs = 3) {
  const std::unique_ptr<Runtime> runtime = StartCheckingRuntime("cuda");
  Client client(*runtime);
  for (const std::string& module : modules) CheckAgainstHost(client, module, runs);
}

TEST_CASE("Loops give the host's results") { CheckAll(LoopPrograms()); }
TEST_CASE("Reductions give the host's results") { CheckAll(ReducePrograms(30)); }
TEST_CASE("Scans give the host's results") { CheckAll(ScanPrograms(12)); }
TEST_CASE("Dots give the host's results") { CheckAll(DotPrograms(40)); }
TEST_CASE("Convolutions give the host's results") { CheckAll(ConvolutionPrograms(50), 1); }
TEST_CASE("Scatters give the host's results") { CheckAll(ScatterPrograms(16)); }
TEST_CASE("Sorts give the host's results") { CheckAll(SortPrograms(10)); }

}  // namespace
}  // namespace chorus::testing
