// What the back end asks of the driver and the libraries, as the stand-in sees it.

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/device/compiler.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/on_cuda.h"
#include "tests/runtime/compile/cuda/programs.h"
#include "tests/runtime/cuda/assembler.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using stand_in::Calls;

constexpr char kLayers[] = R"(HloModule layers
  step {
    state = (s32[], f32[16,32], f32[32,32]) parameter(0)
    i = s32[] get-tuple-element(state), index=0
    x = f32[16,32] get-tuple-element(state), index=1
    w = f32[32,32] get-tuple-element(state), index=2
    one = s32[] constant(1)
    next = s32[] add(i, one)
    product = f32[16,32] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    y = f32[16,32] sign(product)
    ROOT result = (s32[], f32[16,32], f32[32,32]) tuple(next, y, w)
  }
  more {
    state = (s32[], f32[16,32], f32[32,32]) parameter(0)
    i = s32[] get-tuple-element(state), index=0
    limit = s32[] constant(100)
    ROOT less = pred[] compare(i, limit), direction=LT
  }
  ENTRY main {
    x = f32[16,32] parameter(0)
    w = f32[32,32] parameter(1)
    zero = s32[] constant(0)
    start = (s32[], f32[16,32], f32[32,32]) tuple(zero, x, w)
    end = (s32[], f32[16,32], f32[32,32]) while(start), condition=more, body=step
    ROOT y = f32[16,32] get-tuple-element(end), index=1
  })";

TEST_CASE("a program asks for the alignment that its kernels assume") {
  const FreshStandIn fresh;
  const CompileTarget target = {Unwrap(MakeCudaPlatform()->CreateExecutors(1))};
  const auto program = Unwrap(MakeHloCompiler({.cache_folder = ""})->Compile(kLayers, target));
  CHECK(program->needs().alignment == 16);
}

TEST_CASE("ptxas accepts the generated PTX") {
  const int architecture = GENERATE(75, 80, 90);
  OnCuda cuda({.architecture = architecture, .keep_ptx = true});
  for (const auto& modules : {LoopPrograms(), ReducePrograms(0), ScanPrograms(3), DotPrograms(3),
                              ConvolutionPrograms(3), ScatterPrograms(5), SortPrograms(1)}) {
    for (const std::string& module : modules)
      REQUIRE_OK(cuda.client.Call(LoadProgram{.text = module}));
  }
  const std::vector<std::string> loaded = stand_in::TakeLoadedPtx();
  CHECK(loaded.size() > 40);
  for (const std::string& ptx : loaded) CHECK(AssemblerComplaints(ptx, architecture) == "");
}

TEST_CASE_METHOD(OnCuda, "Large arrays are read and written 16 bytes at a time") {
  CHECK_THAT(PtxOf(LoopPrograms()[0]),
             Contains("ld.global.nc.v4.f32") && Contains("st.global.v4.f32"));
  CHECK_THAT(PtxOf(ReducePrograms(0)[0]),
             Contains("ld.global.nc.v4.f32") && Contains("shfl.sync.bfly"));
}

// The driver's compiler may fuse a product and a sum unless each names its rounding.
TEST_CASE_METHOD(OnCuda, "A product and a sum are rounded apart") {
  CHECK_THAT(PtxOf(R"(ENTRY e {
               x = f32[9] parameter(0)  y = f32[9] multiply(x, x)  ROOT z = f32[9] add(y, x) })"),
             Contains("mul.rn.f32") && Contains("add.rn.f32") && !Contains("fma"));
}

TEST_CASE_METHOD(OnCuda, "Values that a program places in host memory are computed rightly") {
  CheckAgainstHost(client,
                   R"(HloModule m, entry_computation_layout={(f32[64]{0:S(5)})->f32[64]{0:S(5)}}
    ENTRY e {
      x = f32[64] parameter(0)
      near = f32[64] custom-call(x), custom_call_target="MoveToDevice"
      square = f32[64] multiply(near, near)
      far = f32[64] custom-call(square), custom_call_target="MoveToHost"
      ROOT sum = f32[64] add(far, x)
    })");
  CHECK(Unwrap(client.Call(GetStatistics{})).replicas[0].pinned_memory.peak_bytes >= 2 * 256);
}

TEST_CASE_METHOD(OnCuda, "Libraries are started only for programs that need them") {
  CheckAgainstHost(client, ReducePrograms(0)[2]);
  CHECK(Calls("cublasCreate") + Calls("cudnnCreate") == 0);
}

TEST_CASE_METHOD(OnCuda, "Generated kernels take over from a library that cannot start") {
  stand_in::FailCall("cublasCreate", stand_in::kUnknownError);
  CheckAgainstHost(client, kLayers);
  CHECK(Calls("cublasGemmStridedBatchedEx") == 0);
  for (const std::string& module : ConvolutionPrograms(8)) {
    stand_in::FailCall("cudnnCreate", stand_in::kUnknownError);
    CheckAgainstHost(client, module);
  }
  CHECK(Calls("cudnnSetStream") == 0);
}

#ifdef CHORUS_HAS_CUDNN
TEST_CASE_METHOD(OnCuda, "Convolutions and both of their gradients go to cuDNN") {
  CheckAgainstHost(client, R"(HloModule gradients
    ENTRY main {
      x = f32[4,8,8,4] parameter(0)
      w = f32[3,3,4,8] parameter(1)
      dy = f32[4,4,4,8] parameter(2)
      y = f32[4,4,4,8] convolution(x, w), window={size=3x3 stride=2x2 pad=0_1x0_1}, dim_labels=b01f_01io->b01f
      flipped = f32[3,3,4,8] reverse(w), dimensions={0,1}
      dx = f32[4,8,8,4] convolution(dy, flipped), window={size=3x3 pad=2_1x2_1 lhs_dilate=2x2}, dim_labels=b01f_01oi->b01f
      dw = f32[3,3,4,8] convolution(x, dy), window={size=4x4 pad=0_1x0_1 rhs_dilate=2x2}, dim_labels=f01b_i01o->01bf
      ROOT all = (f32[4,4,4,8], f32[4,8,8,4], f32[3,3,4,8]) tuple(y, dx, dw)
    })");
  CHECK(Calls("cudnnConvolutionForward") == 1);
  CHECK(Calls("cudnnConvolutionBackwardData") == 1);
  CHECK(Calls("cudnnConvolutionBackwardFilter") == 1);
}
#endif

}  // namespace
}  // namespace chorus::testing
