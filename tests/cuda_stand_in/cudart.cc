// The calls of the CUDA runtime that nvcc generates for `kernel<<<...>>>(...)`. The program must be
// built with the shared runtime, and hold its PTX uncompressed.

#include <cuda_runtime_api.h>

#include <string_view>
#include <utility>

#include "tests/cuda_stand_in/kernels.h"
#include "tests/cuda_stand_in/ptx/parser.h"

namespace chorus::stand_in {
namespace {

/// What nvcc registers. The image starts with a header whose second word is its size.
struct FatBinary {
  int magic;
  int version;
  const uint64_t* image;
};

struct Registered {
  const FatBinary* binary;
  std::string name;
  std::shared_ptr<const ptx::Kernel> kernel;
};

/// By the address of the kernel's stub on the host. Filled before main, and never destroyed.
std::map<const void*, Registered>& Registry() {
  static auto* registry = new std::map<const void*, Registered>;
  return *registry;
}

struct Configuration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};
thread_local Configuration configuration;
thread_local cudaError_t last_error = cudaSuccess;

std::shared_ptr<const ptx::Kernel> Load(const Registered& registered) {
  const uint64_t* image = registered.binary->image;
  const std::string_view contents(reinterpret_cast<const char*>(image + 2), image[1]);
  const size_t start = contents.find("\n.version ");
  Require(start != std::string_view::npos, "the program holds no uncompressed PTX");
  const ptx::Module module = ptx::Parse(contents.data() + start, [](auto) -> uint64_t {
    throw Failure{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks the runtime's device variables"};
  });
  const auto found = module.kernels.find(registered.name);
  Require(found != module.kernels.end(), "the kernel is not in the PTX");
  return found->second;
}

}  // namespace

extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
char __cudaInitModule(void**) { return 1; }

void __cudaRegisterFunction(void** binary, const char* stub, char*, const char* name, int, void*,
                            void*, void*, void*, int*) {
  Registry()[stub] = {reinterpret_cast<const FatBinary*>(binary), name};
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes, void* stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes,
                                       void** stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *stream = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* stub) {
  *kernel = stub;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  const CUresult result = Call("cudaLaunchKernel", kContext, [&] {
    Require(Registry().contains(stub), "the kernel is not registered");
    Registered& registered = Registry()[stub];
    if (registered.kernel == nullptr) registered.kernel = Load(registered);
    Enqueue(Get<Stream>(stream),
            KernelCommand(registered.kernel, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z},
                          shared_bytes, arguments));
  });
  if (result == CUDA_SUCCESS) return cudaSuccess;
  return last_error = cudaErrorLaunchFailure;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared_bytes, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char* cudaGetErrorString(cudaError_t) { return "the launch failed"; }

}  // extern "C"
}  // namespace chorus::stand_in
