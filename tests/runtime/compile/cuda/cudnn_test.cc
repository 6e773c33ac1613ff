// What happens when cuDNN fails, and when there is no GPU for it.

#include <cuda.h>

#include <memory>

#include "chorus/actors/client.h"
#include "chorus/runtime/compile/cuda/library.h"
#include "chorus/runtime/hlo/parser.h"
#include "tests/cuda_stand_in/fixture.h"
#include "tests/runtime/compile/cuda/guest_programs.h"
#include "tests/runtime/compile/cuda/host_comparison.h"
#include "tests/runtime/compile/cuda/on_cuda.h"
#include "tests/support/captured_errors.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using stand_in::Calls;

TEST_CASE_METHOD(OnCuda, "When cuDNN refuses an algorithm the next one runs, from then on") {
  stand_in::RefuseCudnnAlgorithms(1);
  CheckAgainstHost(client, kConvolution, 3);
  CHECK(stand_in::IssuedWork().cudnn_calls == 3);
  CHECK(Calls("cudnnConvolutionForward") == 4);
}

TEST_CASE_METHOD(OnCuda, "When cuDNN refuses every algorithm only that execution fails") {
  const Program program = Unwrap(client.Call(LoadProgram{.text = kConvolution}));
  stand_in::RefuseCudnnAlgorithms(2);
  REQUIRE_ERROR(client.Run(program, SmallArguments(program.signature)), kInternal,
                "CUDNN_STATUS_NOT_SUPPORTED");
  stand_in::RefuseCudnnAlgorithms(0);
  REQUIRE_OK(client.Run(program, SmallArguments(program.signature)));
}

TEST_CASE_METHOD(OnCuda, "A program that loses cuDNN says so") {
  const auto [call, cause] = GENERATE(table<const char*, const char*>({
      {"cudnnCreate", "instead of cuDNN: cuDNN failed with CUDNN_STATUS_NOT_SUPPORTED"},
      {"cudnnGetConvolutionAlgorithm", "instead of cuDNN: for the input f32[4,8,8,4]"},
  }));
  const CapturedErrors errors;
  stand_in::FailCall(call, CUDA_ERROR_NOT_SUPPORTED);
  CheckAgainstHost(client, kConvolution);
  CHECK(stand_in::IssuedWork().cudnn_calls == 0);
  CHECK_THAT(errors.text(), Contains(cause));
}

TEST_CASE_METHOD(OnCuda, "Programs pass cuDNN's handle on, since destroying it synchronizes") {
  for (int load = 0; load < 3; ++load) CheckAgainstHost(client, kConvolution);
  CHECK(Calls("cudnnCreate") < 3);
  CHECK(Calls("cudnnDestroy") == 0);
}

TEST_CASE("With no GPU, convolutions are lowered for cuDNN without calling it") {
  const FreshStandIn fresh;
  const auto module = Unwrap(hlo::Parse(kConvolution));
  const std::unique_ptr<compile::Library> cudnn = compile::MakeCudnn({}, false);
  cudnn->Lower(*module->entry()->root());
  int claimed = 0;
  for (const hlo::Instruction* instruction : module->entry()->PostOrder()) {
    if (!cudnn->Claims(*instruction)) continue;
    ++claimed;
    CHECK(cudnn->ScratchBytes(*instruction) == 0);
  }
  CHECK(claimed == 1);
  CHECK(Calls() == 0);
}

}  // namespace
}  // namespace chorus::testing
