// Runs an application's own CUDA kernel, first by message and then as a custom-call in a program.

#include <cuda_runtime.h>

#include <chorus/actors/client.h>
#include <chorus/runtime/compile/hlo_compiler.h>

#include <cstdio>

namespace {

__global__ void MultiplyAdd(const float* x, const float* y, float* result, size_t count) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) result[i] = 2 * x[i] + y[i];
}

// Chorus calls this with the device's context current. The buffers are ready in the order of the
// stream, and stay valid until what is launched on it has ended.
absl::Status LaunchMultiplyAdd(const chorus::KernelCall& call) {
  constexpr unsigned kThreads = 256;
  const std::span<float> result = call.outputs[0].as<float>();
  if (result.empty()) return absl::OkStatus();
  const unsigned blocks = (result.size() + kThreads - 1) / kThreads;
  MultiplyAdd<<<blocks, kThreads, 0, static_cast<cudaStream_t>(call.stream)>>>(
      call.inputs[0].as<float>().data(), call.inputs[1].as<float>().data(), result.data(),
      result.size());
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess ? absl::OkStatus() : absl::InternalError(cudaGetErrorString(error));
}

constexpr char kProgram[] = R"(HloModule negated
ENTRY main {
  x = f32[3] parameter(0)
  y = f32[3] parameter(1)
  sum = f32[3] custom-call(x, y), custom_call_target="multiply_add"
  ROOT result = f32[3] negate(sum)
})";

absl::Status RunAndPrint(chorus::Client& client, const absl::StatusOr<chorus::Program>& program) {
  if (!program.ok()) return program.status();
  const auto results = client.Run(*program, {chorus::Literal::Vector<float>({1, 2, 3}),
                                             chorus::Literal::Vector<float>({10, 20, 30})});
  if (results.ok()) std::puts(results->front().ToString().c_str());
  return results.status();
}

absl::Status Main() {
  const auto runtime = chorus::Runtime::Start({.platform = "cuda",
                                               .compiler = chorus::MakeHloCompiler(),
                                               .kernels = {{"multiply_add", LaunchMultiplyAdd}}});
  if (!runtime.ok()) return runtime.status();
  chorus::Client client(**runtime);

  const chorus::Shape vector = chorus::Shape::Of<float>({3});
  absl::Status status = RunAndPrint(
      client, client.Call(chorus::LoadKernel{
                  .name = "multiply_add", .parameters = {vector, vector}, .result = vector}));
  status.Update(RunAndPrint(client, client.Call(chorus::LoadProgram{.text = kProgram})));
  return status;
}

}  // namespace

int main() {
  const absl::Status status = Main();
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
