// Each test makes a mistake that a real driver might let pass, and shows that the stand-in does
// not.

#include <cuda.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <string>
#include <thread>
#include <vector>

#include "tests/cuda_stand_in/fixture.h"

#define REQUIRE_CUDA(...) REQUIRE((__VA_ARGS__) == CUDA_SUCCESS)

namespace chorus::stand_in {
namespace {

constexpr size_t kCount = 64;
constexpr size_t kBytes = kCount * sizeof(uint32_t);
constexpr uint32_t kPoison = 0xFFFFFFFF;

std::string Violations() {
  std::string text;
  for (const std::string& violation : TakeViolations()) text += violation + "\n";
  return text;
}

/// A current context with two streams, an event, and an array on the device and on the host.
struct Rig {
  explicit Rig(const Options& options = {}) : fresh(options) {
    REQUIRE_CUDA(cuInit(0));
    REQUIRE_CUDA(cuDevicePrimaryCtxRetain(&context, 0));
    REQUIRE_CUDA(cuCtxPushCurrent(context));
    REQUIRE_CUDA(cuStreamCreate(&first, CU_STREAM_NON_BLOCKING));
    REQUIRE_CUDA(cuStreamCreate(&second, CU_STREAM_NON_BLOCKING));
    REQUIRE_CUDA(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    REQUIRE_CUDA(cuMemAlloc(&device, kBytes));
    REQUIRE_CUDA(cuMemHostAlloc(reinterpret_cast<void**>(&host), kBytes, CU_MEMHOSTALLOC_PORTABLE));
  }
  ~Rig() {
    if (module != nullptr) cuModuleUnload(module);
    cuMemFreeHost(host);
    cuMemFree(device);
    cuEventDestroy(event);
    cuStreamDestroy(first);
    cuStreamDestroy(second);
    cuCtxPopCurrent(&context);
    cuDevicePrimaryCtxRelease(0);
  }

  CUdeviceptr pinned() const { return reinterpret_cast<CUdeviceptr>(host); }

  std::vector<uint32_t> Download(CUstream stream) {
    REQUIRE_CUDA(cuMemcpyAsync(pinned(), device, kBytes, stream));
    REQUIRE_CUDA(cuStreamSynchronize(stream));
    return {host, host + kCount};
  }

  /// `body` has its thread's number in %tid32, and its element's address in %element.
  CUfunction Load(const std::string& body) {
    const std::string ptx = R"(.version 7.0 .target sm_80 .address_size 64
      .visible .entry test(.param .u64 array) {
        .reg .b32 %tid32, %r<4>; .reg .b64 %element; .reg .pred %p;
        .shared .align 4 .b8 tile[256];
        mov.u32 %tid32, %tid.x;
        ld.param.u64 %element, [array];
        mad.wide.u32 %element, %tid32, 4, %element;
        )" + body + "}";
    CUfunction kernel = nullptr;
    REQUIRE_CUDA(cuModuleLoadDataEx(&module, ptx.c_str(), 0, nullptr, nullptr));
    REQUIRE_CUDA(cuModuleGetFunction(&kernel, module, "test"));
    REQUIRE_CUDA(cuFuncLoad(kernel));
    return kernel;
  }

  CUresult Run(CUfunction kernel) {
    void* arguments[] = {&device};
    REQUIRE_CUDA(cuLaunchKernel(kernel, 1, 1, 1, kCount, 1, 1, 0, first, arguments, nullptr));
    return cuStreamSynchronize(first);
  }

  testing::FreshStandIn fresh;
  CUcontext context = nullptr;
  CUstream first = nullptr;
  CUstream second = nullptr;
  CUevent event = nullptr;
  CUmodule module = nullptr;
  CUdeviceptr device = 0;
  uint32_t* host = nullptr;
};

TEST_CASE_METHOD(Rig, "A missing event wait reads poison") {
  const bool waits = GENERATE(true, false);
  REQUIRE_CUDA(cuMemsetD8Async(device, 1, kBytes, first));
  REQUIRE_CUDA(cuEventRecord(event, first));
  if (waits) REQUIRE_CUDA(cuStreamWaitEvent(second, event, 0));
  CHECK(Download(second)[0] == (waits ? 0x01010101 : kPoison));
}

TEST_CASE_METHOD(Rig, "Staging that is reused too early uploads the wrong data") {
  const bool waits = GENERATE(true, false);
  host[0] = 1;
  REQUIRE_CUDA(cuMemcpyAsync(device, pinned(), kBytes, first));
  REQUIRE_CUDA(cuEventRecord(event, first));
  CHECK(cuEventQuery(event) == CUDA_ERROR_NOT_READY);
  if (waits) REQUIRE_CUDA(cuEventSynchronize(event));
  host[0] = 2;
  CHECK(Download(first)[0] == (waits ? 1 : 2));
}

TEST_CASE_METHOD(Rig, "A wrong or missing context is a violation") {
  CUcontext other = nullptr;
  REQUIRE_CUDA(cuDevicePrimaryCtxRetain(&other, 1));
  REQUIRE_CUDA(cuCtxPushCurrent(other));
  CHECK(cuEventRecord(event, first) == CUDA_ERROR_INVALID_CONTEXT);
  CHECK_THAT(Violations(), Contains("wrong context"));
  REQUIRE_CUDA(cuCtxPopCurrent(&other));
  REQUIRE_CUDA(cuDevicePrimaryCtxRelease(1));

  REQUIRE_CUDA(cuCtxPopCurrent(&context));
  CHECK(cuMemsetD8Async(device, 0, kBytes, first) == CUDA_ERROR_INVALID_CONTEXT);
  CHECK_THAT(Violations(), Contains("no context is current"));
  CHECK(cuCtxPopCurrent(&other) == CUDA_ERROR_INVALID_CONTEXT);
  CHECK_THAT(Violations(), Contains("a pop without a push"));
  REQUIRE_CUDA(cuCtxPushCurrent(context));
}

TEST_CASE_METHOD(Rig, "What is alive at a context's last release is a leak") {
  CUcontext other = nullptr;
  CUstream stream = nullptr;
  CUdeviceptr memory = 0;
  REQUIRE_CUDA(cuDevicePrimaryCtxRetain(&other, 1));
  REQUIRE_CUDA(cuCtxPushCurrent(other));
  REQUIRE_CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  REQUIRE_CUDA(cuMemAlloc(&memory, 123));
  REQUIRE_CUDA(cuCtxPopCurrent(&other));
  REQUIRE_CUDA(cuDevicePrimaryCtxRelease(1));
  CHECK_THAT(Violations(), Contains("leak: stream") && Contains("leak: 123 bytes of device"));
}

TEST_CASE_METHOD(Rig, "The host cannot touch device memory") {
  const pid_t child = fork();
  if (child == 0) {
    std::signal(SIGSEGV, [](int) { _exit(1); });
    *reinterpret_cast<volatile char*>(device) = 0;
    _exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status != 0);
}

TEST_CASE_METHOD(Rig,
                 "Ranges, pageable memory, the null stream and unrecorded events are checked") {
  CHECK(cuMemsetD8Async(device + 1, 0, kBytes, first) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("overrun"));
  uint32_t pageable = 0;
  CHECK(cuMemcpyAsync(device, reinterpret_cast<CUdeviceptr>(&pageable), 4, first) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("pageable"));
  CHECK(cuMemsetD8Async(device, 0, kBytes, nullptr) == CUDA_ERROR_INVALID_HANDLE);
  CHECK_THAT(Violations(), Contains("stream is null"));
  CHECK(cuStreamWaitEvent(first, event, 0) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("never been recorded"));
}

TEST_CASE_METHOD(Rig, "A stream-ordered free overtakes a use on another stream") {
  CUmemPoolProps properties = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                               .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemoryPool pool = nullptr;
  CUdeviceptr memory = 0;
  REQUIRE_CUDA(cuMemPoolCreate(&pool, &properties));
  REQUIRE_CUDA(cuMemAllocFromPoolAsync(&memory, kBytes, pool, first));
  REQUIRE_CUDA(cuStreamSynchronize(first));
  REQUIRE_CUDA(cuMemsetD8Async(memory, 0, kBytes, second));
  REQUIRE_CUDA(cuMemFreeAsync(memory, first));
  CHECK(cuStreamSynchronize(second) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_THAT(Violations(), Contains("freed"));
  cuMemPoolDestroy(pool);
}

TEST_CASE_METHOD(Rig, "A host function may not call the driver") {
  CUresult result = CUDA_SUCCESS;
  REQUIRE_CUDA(cuLaunchHostFunc(
      first, [](void* out) { *static_cast<CUresult*>(out) = cuInit(0); }, &result));
  REQUIRE_CUDA(cuStreamSynchronize(first));
  CHECK(result == CUDA_ERROR_NOT_PERMITTED);
  CHECK_THAT(Violations(), Contains("from a host function"));
}

TEST_CASE_METHOD(Rig, "A sticky error comes late, stays, and drops host functions") {
  bool called = false;
  FailQueuedWork(0);
  REQUIRE_CUDA(cuMemsetD8Async(device, 0, kBytes, first));
  REQUIRE_CUDA(
      cuLaunchHostFunc(first, [](void* flag) { *static_cast<bool*>(flag) = true; }, &called));
  CHECK(cuStreamSynchronize(first) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK(cuEventRecord(event, second) == CUDA_ERROR_ILLEGAL_ADDRESS);
  CHECK_FALSE(called);
}

TEST_CASE_METHOD(Rig, "Synchronizing during a capture ruins it") {
  CUgraph graph = nullptr;
  REQUIRE_CUDA(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CHECK(cuStreamSynchronize(first) != CUDA_SUCCESS);
  CHECK(cuStreamEndCapture(first, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  CHECK(graph == nullptr);
  CHECK_THAT(Violations(), Contains("during a capture"));
}

TEST_CASE_METHOD(Rig, "Another thread's free spoils a capture only if both modes are global") {
  const auto modes = {CU_STREAM_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
                      CU_STREAM_CAPTURE_MODE_RELAXED};
  for (const CUstreamCaptureMode capture_mode : modes) {
    for (const CUstreamCaptureMode thread_mode : modes) {
      CUdeviceptr memory = 0;
      REQUIRE_CUDA(cuMemAlloc(&memory, kBytes));
      REQUIRE_CUDA(cuStreamBeginCapture(first, capture_mode));
      CUresult freed = CUDA_SUCCESS;
      std::thread([&, mode = thread_mode]() mutable {
        cuCtxPushCurrent(context);
        cuThreadExchangeStreamCaptureMode(&mode);
        freed = cuMemFree(memory);
        cuThreadExchangeStreamCaptureMode(&mode);
        cuCtxPopCurrent(nullptr);
      }).join();
      const bool allowed = capture_mode != CU_STREAM_CAPTURE_MODE_GLOBAL ||
                           thread_mode != CU_STREAM_CAPTURE_MODE_GLOBAL;
      CUgraph graph = nullptr;
      CHECK((freed == CUDA_SUCCESS) == allowed);
      CHECK((cuStreamEndCapture(first, &graph) == CUDA_SUCCESS) == allowed);
      CHECK(Violations().empty() == allowed);
      REQUIRE_CUDA(allowed ? cuGraphDestroy(graph) : cuMemFree(memory));
    }
  }
}

TEST_CASE_METHOD(Rig, "Synchronizing the context fails during even a relaxed capture") {
  CUgraph graph = nullptr;
  REQUIRE_CUDA(cuStreamBeginCapture(first, CU_STREAM_CAPTURE_MODE_RELAXED));
  CHECK(cuCtxSynchronize() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(cuStreamEndCapture(first, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  CHECK_THAT(Violations(), Contains("during a capture"));
}

TEST_CASE_METHOD(Rig, "A thread must put its capture mode back") {
  std::thread([] {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
  }).join();
  CHECK_THAT(Violations(), Contains("never put back"));
}

TEST_CASE("Others hold memory, blocks are rounded up, and managed memory must fit") {
  const Rig rig({.device_bytes = 4096, .foreign_bytes = 1024});
  size_t free = 0, total = 0;
  REQUIRE_CUDA(cuMemGetInfo(&free, &total));
  CHECK(total == 4096);
  CHECK(free == 4096 - 1024 - 512);
  CUdeviceptr memory = 0;
  CHECK(cuMemAlloc(&memory, free + 1) == CUDA_ERROR_OUT_OF_MEMORY);
  CHECK(cuMemAllocManaged(&memory, free + 1, CU_MEM_ATTACH_GLOBAL) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("can hang"));
}

TEST_CASE("An address is reused only on request") {
  const bool reuse = GENERATE(true, false);
  Rig rig({.reuse_addresses = reuse});
  const CUdeviceptr before = rig.device;
  REQUIRE_CUDA(cuMemFree(rig.device));
  REQUIRE_CUDA(cuMemAlloc(&rig.device, kBytes));
  CHECK((rig.device == before) == reuse);
}

TEST_CASE_METHOD(Rig, "A graph's node that lacks a dependency overtakes earlier ones") {
  const bool depends = GENERATE(true, false);
  // The first node adds 1 to the first element, and the second doubles the first two.
  void* arguments[] = {&device};
  CUDA_KERNEL_NODE_PARAMS node = {Load(R"(
      ld.global.u32 %r0, [%element];
      mov.u32 %r1, %ntid.x;
      setp.eq.u32 %p, %r1, 1;
      selp.b32 %r1, 1, %r0, %p;
      add.u32 %r0, %r0, %r1;
      st.global.u32 [%element], %r0;)"),
                                  1,
                                  1,
                                  1,
                                  1,
                                  1,
                                  1,
                                  0,
                                  arguments};
  CUgraph graph = nullptr;
  CUgraphNode nodes[2] = {};
  CUgraphExec executable = nullptr;
  REQUIRE_CUDA(cuGraphCreate(&graph, 0));
  REQUIRE_CUDA(cuGraphAddKernelNode(&nodes[0], graph, nullptr, 0, &node));
  node.blockDimX = 2;
  REQUIRE_CUDA(cuGraphAddKernelNode(&nodes[1], graph, nodes, depends ? 1 : 0, &node));
  REQUIRE_CUDA(cuGraphInstantiateWithFlags(&executable, graph, 0));
  REQUIRE_CUDA(cuMemsetD8Async(device, 0, kBytes, first));
  REQUIRE_CUDA(cuGraphLaunch(executable, first));
  CHECK(Download(first)[0] == (depends ? 2 : 1));
  CHECK(IssuedWork().kernels == 2);

  REQUIRE_CUDA(cuGraphDestroy(graph));
  CHECK(cuGraphExecKernelNodeSetParams(executable, nodes[1], &node) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("destroyed"));
  REQUIRE_CUDA(cuGraphExecDestroy(executable));
}

TEST_CASE_METHOD(Rig, "Symbols are looked up by version") {
  void* address = &address;
  REQUIRE_CUDA(cuGetProcAddress("cuNoSuchFunction", &address, 12000, 0, nullptr));
  CHECK(address == nullptr);
  CHECK(cuGetProcAddress("cuInit", &address, 99000, 0, nullptr) == CUDA_ERROR_INVALID_VALUE);
  CHECK(cuGetProcAddress("cuMemAlloc", &address, 2000, 0, nullptr) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains("older signature"));
}

TEST_CASE_METHOD(Rig, "Lanes that diverge meet again at a shuffle") {
  REQUIRE_CUDA(Run(Load(R"(
      mov.u32 %r0, %tid32;
      and.b32 %r1, %tid32, 1;
      setp.eq.u32 %p, %r1, 1;
      @%p bra odd;
    join:
      shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;
      st.global.u32 [%element], %r0;
      ret;
    odd:
      mul.lo.u32 %r0, %r0, 100;
      bra join;)")));
  const std::vector<uint32_t> result = Download(first);
  CHECK(result[34] == 3500);
  CHECK(result[35] == 34);
}

TEST_CASE_METHOD(Rig, "A missing barrier shows in one of the two warp orders") {
  const bool barrier = GENERATE(true, false);
  // The second warp reads what the first one wrote.
  const CUfunction kernel = Load(std::string(R"(
      mov.u32 %r0, tile;
      mad.lo.u32 %r1, %tid32, 4, %r0;
      st.shared.u32 [%r1], 7;)") +
                                 (barrier ? "bar.sync 0;" : "") + R"(
      ld.shared.u32 %r2, [tile];
      st.global.u32 [%element], %r2;)");
  int right = 0;
  for (int launch = 0; launch < 2; ++launch) {
    REQUIRE_CUDA(Run(kernel));
    right += std::ranges::count(Download(first), 7U) == kCount;
  }
  CHECK(right == (barrier ? 2 : 1));
}

TEST_CASE_METHOD(Rig, "A kernel's mistakes ruin its device") {
  const auto [body, violation] = GENERATE(table<std::string, std::string>({
      {"st.global.u32 [%element+4], 0;", "out of range"},
      {"st.global.u32 [%element+2], 0;", "misaligned"},
      {"st.shared.u32 [tile+256], 0;", "overrun"},
      {"setp.lt.u32 %p, %tid32, 5; @%p shfl.sync.idx.b32 %r0, %r0, 0, 31, -1;", "part of a warp"},
      {"setp.lt.u32 %p, %tid32, 32; @%p bar.sync 0;", "part of a block"},
  }));
  CHECK(Run(Load(body)) != CUDA_SUCCESS);
  CHECK_THAT(Violations(), Contains(violation));
}

}  // namespace
}  // namespace chorus::stand_in
