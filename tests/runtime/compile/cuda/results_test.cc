// Compares CUDA's results with the host's, and runs the tests of ../arithmetic. It uses whichever
// driver the loader finds, so the same program runs on the stand-in and on a GPU.

#include "tests/runtime/compile/arithmetic/numbers.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/model_programs.h"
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

TEST_CASE("Kernels over rows give the host's results") {
  CheckAll({RowProgram("f32", 1, 5), RowProgram("bf16", 70, 10), RowProgram("f32", 9, 768),
            RowProgram("f64", 5, 1000), RowProgram("s32", 3, 5001), RowProgram("f16", 3, 4096),
            RowProgram("f32", 2, 20'000), RowProgram("f32", 2, 40'000), CrossEntropyProgram()});
}

TEST_CASE("Kernels that share a launch give the host's results") {
  CheckAll({OptimiserProgram(20, 33), OptimiserProgram(2, 65'539)});
}

TEST_CASE("Transposes give the host's results") {
  CheckAll({TransposeProgram("bf16", 264, 256), TransposeProgram("f32", 9, 7301),
            TransposeProgram("f64", 330, 200), TransposeProgram("s8", 1040, 64)},
           2);
}

TEST_CASE("Selections give the host's results") {
  CheckAll({TopKProgram("f32", 2, 9000, 40), TopKProgram("bf16", 70, 9, 2, false),
            TopKProgram("u32", 3, 1, 1), TopKProgram("f64", 1, 20'000, 1024, false),
            TopKProgram("s8", 3, 4097, 1), TopKProgram("u64", 2, 1100, 1100)},
           2);
}

TEST_CASE("Products of strided arrays give the host's results") {
  CheckAll({AttentionProgram("f32"), AttentionProgram("bf16"), StackedDecoderProgram(false),
            StackedDecoderProgram(true), StackedDecoderProgram(false, true),
            GroupedQueryProgram()});
}

TEST_CASE("Products of mixed types and of vectors give the host's results") {
  CheckAll(
      {ProductProgram("f32[64,32]", "bf16[32,16]", "f32[64,16]"),
       ProductProgram("f16[64,32]", "bf16[32,16]", "f16[64,16]"),
       ProductProgram("f32[64,32]", "bf16[32,16]", "f32[64,16]", ", algorithm=dot_bf16_bf16_f32"),
       ProductProgram("s8[64,33]", "s8[33,17]", "s32[64,17]"),
       ProductProgram("s8[64,32]", "s8[32,16]", "s8[64,16]"),
       ProductProgram("s8[512,256]", "s8[256,1]", "s32[512,1]"),
       ProductProgram("bf16[1,256]", "bf16[256,512]", "bf16[1,512]"),
       ProductProgram("bf16[1,256]", "s8[256,512]", "bf16[1,512]"),
       ProductProgram("f32[4,10007]", "f32[10007,4]", "f32[4,4]")});
}

}  // namespace
}  // namespace chorus::testing
