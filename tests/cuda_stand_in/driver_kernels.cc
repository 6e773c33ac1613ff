// The driver's calls that load and launch kernels.

#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/cuda_stand_in/kernels.h"
#include "tests/cuda_stand_in/ptx/parser.h"

namespace chorus::stand_in {
namespace {

constexpr size_t kMaxSharedBytes = 48 << 10;

struct Module : Resource {
  static constexpr const char* kKind = "module";
  ptx::Module code;
  std::vector<uint64_t> variables;
  std::vector<CUfunction> functions;
};

struct Function : Resource {
  static constexpr const char* kKind = "function";
  std::shared_ptr<const ptx::Kernel> kernel;
  bool loaded = false;
};

void Unload(CUmodule handle) {
  const Module& module = Get<Module>(handle);
  for (const uint64_t address : module.variables) TheMachine().memory.Free(address);
  for (const CUfunction function : module.functions) Destroy<Function>(function);
  Destroy<Module>(handle);
}

void Parse(Module& module, const char* text) {
  module.code = ptx::Parse(text, [&](std::span<const std::byte> bytes) {
    Allocation& allocation =
        TheMachine().memory.Allocate(Kind::kDevice, module.device->ordinal, bytes.size());
    allocation.owner = &module;
    std::memcpy(allocation.bytes, bytes.data(), bytes.size());
    return module.variables.emplace_back(allocation.address);
  });
  if (module.code.architecture > TheMachine().options.architecture) {
    throw Failure{CUDA_ERROR_INVALID_PTX, "the PTX is for a newer architecture than the device's"};
  }
}

void WriteLog(const std::string& text, unsigned count, const CUjit_option* options, void** values) {
  char* log = nullptr;
  size_t size = 0;
  for (unsigned i = 0; i < count; ++i) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char*>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      size = reinterpret_cast<size_t>(values[i]);
  }
  if (log != nullptr) std::snprintf(log, size, "%s", text.c_str());
}

}  // namespace

std::shared_ptr<const ptx::Kernel> LoadedKernel(CUfunction handle) {
  const Function& function = Get<Function>(handle);
  Require(function.loaded, "the kernel would be loaded lazily, which can deadlock");
  return function.kernel;
}

Command KernelCommand(std::weak_ptr<const ptx::Kernel> weak_kernel, ptx::Dim3 grid, ptx::Dim3 block,
                      size_t shared_bytes, void** arguments) {
  const std::shared_ptr<const ptx::Kernel> kernel = weak_kernel.lock();
  Require(grid.count() > 0 && grid.x < 1U << 31 && grid.y < 1 << 16 && grid.z < 1 << 16,
          "the grid is empty or too large");
  Require(block.count() > 0 && block.count() <= kernel->max_threads && block.z <= 64,
          "the block is empty or too large");
  Require(shared_bytes + kernel->shared_bytes <= kMaxSharedBytes, "too much shared memory");
  Require(arguments != nullptr || kernel->parameters.empty(), "the arguments are missing");

  ptx::Launch launch{.grid = grid,
                     .block = block,
                     .dynamic_shared_bytes = shared_bytes,
                     .parameters = std::vector<std::byte>(kernel->parameter_bytes),
                     .memory = &TheMachine().memory,
                     .device = CurrentDevice().ordinal};
  for (const ptx::Parameter& parameter : kernel->parameters) {
    std::memcpy(&launch.parameters[parameter.offset], *arguments++, parameter.size);
  }
  auto run = [weak_kernel = std::move(weak_kernel), launch = std::move(launch)]() mutable {
    const std::shared_ptr<const ptx::Kernel> live = weak_kernel.lock();
    Require(live != nullptr, "its module has been unloaded");
    ptx::Footprint footprint;
    launch.footprint = TheMachine().options.measure_traffic ? &footprint : nullptr;
    // Each order hides some missing barriers, so launches take turns.
    ptx::Run(*live, launch, /*backwards=*/TheMachine().launches++ % 2 == 1);
    TheMachine().work.kernel_bytes += footprint.bytes();
  };
  return {.name = "kernel", .run = std::move(run), .kernel = true};
}

extern "C" {

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count,
                            CUjit_option* options, void** values) {
  return Call("cuModuleLoadDataEx", kContext | kBlocks, [&] {
    Drain(CurrentDevice());
    if (TheMachine().options.keep_ptx)
      TheMachine().loaded_ptx.emplace_back(static_cast<const char*>(image));
    CUmodule handle = nullptr;
    try {
      Parse(Create<Module>(&handle), static_cast<const char*>(image));
    } catch (const Failure& failure) {
      Unload(handle);
      WriteLog(failure.violation, count, options, values);
      throw;
    }
    *module = handle;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return Call("cuModuleUnload", kContext | kReleases | kBlocks, [&] { Unload(module); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule handle, const char* name) {
  return Call("cuModuleGetFunction", kContext, [&] {
    Module& module = Get<Module>(handle);
    const auto found = module.code.kernels.find(name);
    if (found == module.code.kernels.end()) throw Failure{CUDA_ERROR_NOT_FOUND};
    Create<Function>(function).kernel = found->second;
    module.functions.push_back(*function);
  });
}

CUresult cuFuncLoad(CUfunction function) {
  return Call("cuFuncLoad", kContext | kBlocks, [&] { Get<Function>(function).loaded = true; });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** arguments, void** extra) {
  return Call("cuLaunchKernel", kContext, [&] {
    Require(extra == nullptr, "the stand-in takes no packed arguments");
    Enqueue(Get<Stream>(stream),
            KernelCommand(LoadedKernel(handle), {grid_x, grid_y, grid_z},
                          {block_x, block_y, block_z}, shared_bytes, arguments));
  });
}

}  // extern "C"
}  // namespace chorus::stand_in
