// How much work programs are for a GPU: as planned without one, and as the stand-in sees it.

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/compile/planning.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/model_programs.h"
#include "tests/runtime/compile/cuda/on_cuda.h"
#include "tests/runtime/compile/cuda/programs.h"
#include "tests/runtime/cuda/assembler.h"
#include "tests/support/catch.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using compile::CudaWork;

CudaWork Planned(const std::string& module) {
  return Unwrap(compile::PlanForCuda(module)).cuda_work.value();
}

TEST_CASE("A plan counts what the stand-in sees") {
  const std::string module = GENERATE(
      RowProgram("bf16", 70, 768), RowProgram("f32", 2, 12'000), CrossEntropyProgram(),
      OptimiserProgram(3, 500), AttentionProgram("bf16"), StackedDecoderProgram(false),
      TopKProgram("f32", 2, 9000, 8), TransposeProgram("f16", 264, 256), SortPrograms(1).back(),
      ReducePrograms(0)[0], ProductProgram("f32[1,256]", "bf16[256,512]", "f32[1,512]"));
  INFO(module);
  OnCuda cuda({.measure_traffic = true}, {.cache_folder = ""});
  const Program program = cuda.Load(module);
  const CudaWork planned = Planned(module);
  // Later runs may use graphs.
  for (int runs = 1; runs <= 3; ++runs) {
    REQUIRE_OK(cuda.client.Run(program, SmallArguments(program.signature)));
    const stand_in::Work seen = stand_in::IssuedWork();
    CHECK(seen.kernels == runs * planned.launches);
    CHECK(seen.cublas_calls + seen.cudnn_calls == runs * planned.library_calls);
    CHECK(std::abs(seen.kernel_bytes - runs * planned.kernel_bytes) <= seen.kernel_bytes / 100);
  }
}

TEST_CASE_METHOD(OnCuda, "Programs that are loaded at once share a handle of cuBLAS") {
  for (const char* type : {"f32", "f16", "bf16"}) {
    const Program program = Load(AttentionProgram(type));
    REQUIRE_OK(client.Run(program, SmallArguments(program.signature)));
  }
  CHECK(stand_in::Calls("cublasCreate") == 1);
}

TEST_CASE("Only products that no library runs count as generated") {
  CHECK(Planned(ProductProgram("s32[64,32]", "s32[32,16]", "s32[64,16]")).generated_product_flops ==
        2 * 64 * 32 * 16);
  const CudaWork work = Planned(GENERATE(
      ProductProgram("f32[64,32]", "bf16[32,16]", "f32[64,16]"),
      ProductProgram("f32[64,32]", "bf16[32,16]", "f32[64,16]", ", algorithm=dot_bf16_bf16_f32"),
      ProductProgram("s8[64,33]", "s8[33,17]", "s32[64,17]"),
      ProductProgram("bf16[1,256]", "bf16[256,512]", "bf16[1,512]"),
      ProductProgram("f32[512,256]", "f16[256,1]", "f32[512,1]")));
  CHECK(work.generated_product_flops == 0);
  CHECK(work.library_calls == 1);
}

TEST_CASE("A matrix that needs converting is read once by its product with a vector") {
  const CudaWork work = Planned(ProductProgram("bf16[1,256]", "s8[256,512]", "bf16[1,512]"));
  CHECK(work.library_calls == 0);
  CHECK(work.kernel_bytes < 256 * 512 * 11 / 10);
}

TEST_CASE("Reductions of rows are one kernel with what comes before and after them") {
  const int64_t length = GENERATE(10, 768, 50'304);
  const CudaWork work = Planned(RowProgram("f32", 100, length));
  CHECK(work.launches == 1);
  CHECK(work.kernel_bytes == 4 * (4 * 100 * length + length + 100));
  CHECK(work.copied_bytes == 0);
  CHECK(Planned(CrossEntropyProgram()).launches == 1);
}

TEST_CASE("An optimiser updates its arrays in place, and the small ones in one launch") {
  for (const auto& [elements, launches] : {std::pair(500, 1), std::pair(1 << 22, 6)}) {
    const CudaWork work = Planned(OptimiserProgram(6, elements));
    CHECK(work.launches == launches);
    CHECK(work.kernel_bytes == int64_t{6} * 5 * 4 * elements);
    CHECK(work.copied_bytes == 0);
  }
}

TEST_CASE("Attention moves no operand and no result") {
  const CudaWork work = Planned(AttentionProgram("bf16"));
  CHECK(work.library_calls == 2);
  // The kernels are that of the scores, and that of the products' three addresses for each head.
  CHECK(work.launches == 2);
  CHECK(work.kernel_bytes == 2 * 2 * (3 * 4 * 24 * 40) + 2 * 3 * 8 * (3 * 4));
  CHECK(Planned(GroupedQueryProgram()).kernel_bytes == 3 * 8 * (2 * 3));
}

TEST_CASE("A scan over layers copies no weight and no cache") {
  const CudaWork work =
      Planned(StackedDecoderProgram(GENERATE(false, true), GENERATE(false, true)));
  CHECK(work.library_calls == 10);
  constexpr int64_t kCacheBytes = 5 * 2 * 16 * 2 * 32 * 4;
  CHECK(work.kernel_bytes + work.copied_bytes < kCacheBytes);
}

TEST_CASE("A scan whose layers also read the old cache does not copy the stack for each") {
  const CudaWork work = Planned(
      absl::StrReplaceAll(StackedDecoderProgram(false),
                          {{"dot(q, cache)", "dot(q, both)"},
                           {"heads = ", "both = f32[2,16,2,32] add(old, cache)  heads = "}}));
  CHECK(work.copied_bytes < 3 * (5 * 2 * 16 * 2 * 32 * 4));
}

TEST_CASE("A long sum of any length is split without copying its operands") {
  const CudaWork work = Planned(ProductProgram("f32[4,10007]", "f32[10007,64]", "f32[4,64]"));
  CHECK(work.generated_product_flops == 0);
  CHECK(work.kernel_bytes < 4 * 10007 * 4);
}

TEST_CASE("Both copies of a product that is computed again take the same route") {
  const CudaWork work = Planned(R"(ENTRY main {
    x = f32[1,256] parameter(0)
    w = f32[256,512] parameter(1)
    square = f32[256,512] multiply(w, w)
    first = f32[1,512] dot(x, square), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    hidden = f32[256,512] opt-barrier(w)
    again = f32[256,512] multiply(hidden, hidden)
    second = f32[1,512] dot(x, again), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT all = (f32[1,512], f32[1,512], f32[256,512]) tuple(first, second, square) })");
  CHECK(work.library_calls == 2);
}

TEST_CASE("A read of a donated array does not wait for work that follows its update") {
  const CudaWork work = Planned(R"(HloModule ring, input_output_alias={ {0}: (0, {}, may-alias) }
    ENTRY main {
      ring = f32[64,64] parameter(0)
      row = f32[1,64] parameter(1)
      at = s32[] parameter(2)
      zero = s32[] constant(0)
      oldest = f32[1,64] dynamic-slice(ring, at, zero), dynamic_slice_sizes={1,64}
      next = f32[64,64] dynamic-update-slice(ring, row, at, zero)
      product = f32[64,64] dot(next, next), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      out = f32[64,64] sign(product)
      ROOT all = (f32[64,64], f32[1,64], f32[64,64]) tuple(next, oldest, out) })");
  CHECK(work.copied_bytes == 0);
}

TEST_CASE("Merging does not make the operands of many products live at once") {
  std::string module = R"(ENTRY main {
    x = f32[65536,64] parameter(0)
    w = f32[64,2] parameter(1)
    sum0 = f32[65536,2] parameter(2))";
  for (int i = 1; i <= 12; ++i) {
    module += absl::StrReplaceAll(R"(
      c$I = f32[] constant($I)
      floor$I = f32[65536,64] broadcast(c$I), dimensions={}
      raised$I = f32[65536,64] maximum(x, floor$I)
      head$I = f32[65536,2] dot(raised$I, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      sum$I = f32[65536,2] add(sum$BEFORE, head$I))",
                                  {{"$I", Cat(i)}, {"$BEFORE", Cat(i - 1)}});
  }
  constexpr int64_t kOperandBytes = 16 << 20, kWorkspaceBytes = 32 << 20;
  CHECK(Unwrap(compile::PlanForCuda(module + "}")).plan.statistics().temp_bytes <
        3 * kOperandBytes + kWorkspaceBytes);
}

TEST_CASE("The best of a long row take two launches, which read it once") {
  const CudaWork work = Planned(TopKProgram("f32", 1, 128'256, 40));
  CHECK(work.launches == 2);
  CHECK(work.kernel_bytes < 128'256 * 4 * 11 / 10);
}

TEST_CASE("Large arrays of any type are moved 16 bytes at a time") {
  OnCuda cuda;
  const std::string ptx = cuda.PtxOf(
      GENERATE(RowProgram("bf16", 70, 768), RowProgram("f32", 2, 12'000), LoopPrograms()[1],
               OptimiserProgram(1, 1 << 16), TransposeProgram("bf16", 264, 256)));
  CHECK_THAT(ptx, Contains("ld.global") && Contains(".v4.") && Contains("st.global.v4"));
}

TEST_CASE_METHOD(OnCuda, "A transpose goes through shared memory") {
  CHECK_THAT(PtxOf(TransposeProgram("bf16", 264, 256)),
             Contains("st.shared") && !Contains("global.nc.u16") && !Contains("global.u16"));
}

TEST_CASE("bf16 is rounded by the hardware where that can") {
  const int architecture = GENERATE(75, 80);
  OnCuda cuda({.architecture = architecture, .keep_ptx = true});
  const std::string ptx = cuda.PtxOf(RowProgram("bf16", 70, 768));
  CHECK((ptx.find("cvt.rn.bf16") != std::string::npos) == (architecture >= 80));
  // The conversions must not keep the loads from being merged.
  CHECK_THAT(ptx, !Contains("ld.global.nc.u16") && !Contains("ld.global.u16"));
  CheckAgainstHost(cuda.client, AttentionProgram("bf16"));
}

TEST_CASE("Merged kernels assemble without spills") {
  const int architecture = GENERATE(80, 90);
  OnCuda cuda({.architecture = architecture, .keep_ptx = true});
  for (const std::string& module :
       {RowProgram("bf16", 8192, 768), RowProgram("f64", 64, 50'304), OptimiserProgram(16, 1 << 16),
        StackedDecoderProgram(true), TopKProgram("f64", 8, 128'256, 40),
        TransposeProgram("f32", 264, 256)}) {
    cuda.Load(module);
  }
  for (const std::string& ptx : stand_in::TakeLoadedPtx())
    CHECK(AssemblerComplaints(ptx, architecture) == "");
}

// TF32 drops the last term of this number, and bf16 the last two.
constexpr float kExact = 1 + 0x1p-9F + 0x1p-12F, kTf32 = 1 + 0x1p-9F;

// Each element of the module's result is a sum of 16 terms.
double MeanOfExact(const std::string& module, bool allow_tf32) {
  INFO(module);
  OnCuda cuda({}, {.cache_folder = "", .allow_tf32 = allow_tf32});
  const Program program = cuda.Load(module);
  std::vector<Literal> arguments;
  for (const float value : {kExact, 1.0F / 16}) {
    Literal filled = Unwrap(Literal::Zeros(program.signature.parameters[arguments.size()]));
    std::ranges::fill(filled.mutable_data<float>(), value);
    arguments.push_back(std::move(filled));
  }
  return Unwrap(cuda.client.Run(program, arguments))[0].AsDouble(0);
}

TEST_CASE("f32 operands are rounded only if the program or the option asks for it") {
  const auto [attributes, allow_tf32, expected] = GENERATE(table<std::string, bool, float>({
      {"", false, kExact},
      {"", true, kTf32},
      {", operand_precision={high,high}", false, kTf32},
      {", operand_precision={default,highest}", true, kExact},
      {", algorithm=dot_tf32_tf32_f32", false, kTf32},
      {", algorithm=dot_tf32_tf32_f32_x3", true, kExact},
      {", algorithm=dot_f32_f32_f32", true, kExact},
      {", algorithm=dot_bf16_bf16_f32", false, 1.0F},
      {", algorithm=dot_bf16_bf16_f32_x6", false, kExact},
  }));
  CHECK(MeanOfExact(ProductProgram("f32[16,16]", "f32[16,16]", "f32[16,16]", attributes),
                    allow_tf32) == expected);
#ifdef CHORUS_HAS_CUDNN
  if (attributes.starts_with(", algorithm")) return;
  CHECK(MeanOfExact(Cat(R"(ENTRY main {
          x = f32[4,9,8] parameter(0)
          w = f32[2,8,8] parameter(1)
          ROOT y = f32[4,8,8] convolution(x, w), window={size=2}, dim_labels=b0f_0io->b0f)",
                        attributes, " }"),
                    allow_tf32) == expected);
#endif
}

}  // namespace
}  // namespace chorus::testing
