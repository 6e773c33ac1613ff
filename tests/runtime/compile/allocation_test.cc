// A program of its own, since it replaces the allocator.

#include <cstdlib>
#include <new>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/host/host_platform.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/limits.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace {
thread_local int64_t allocations = 0;
thread_local int64_t failing_allocation = -1;
}  // namespace

void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(size + 1);
}
void* operator new(size_t size) {
  if (allocations == failing_allocation) {
    ++allocations;
    throw std::bad_alloc();
  }
  if (void* memory = operator new(size, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace chorus::testing {
namespace {

TEST_CASE("running a program allocates nothing") {
  const char* name = GENERATE("recurrent_gradient", "order_statistics", "separable_convolutions");
  const auto executors = Unwrap(MakeHostPlatform(2)->CreateExecutors(1));
  const std::string text =
      Unwrap(ReadFile(TestFile(Cat("runtime/compile/programs/", name, "/module.hlo"))));
  const auto program = Unwrap(MakeHloCompiler({.cache_folder = ""})->Compile(text, {executors}));
  Literals owned;
  const auto zeros = [&](const Shape& shape) {
    std::vector<DeviceMemory> memory;
    for (const Shape& leaf : shape.Leaves()) {
      memory.push_back(
          {owned.emplace_back(Unwrap(Literal::Zeros(leaf))).buffer().data(), leaf.device_bytes()});
    }
    return memory;
  };
  const auto parameters = zeros(Shape::Tuple(program->signature().parameters));
  const auto results = zeros(program->signature().result);
  const auto queue = Unwrap(executors[0]->CreateQueue());
  const Cancellation cancellation;
  const ExecutionContext context{
      .parameters = parameters,
      .results = results,
      .scratch = {zeros(Shape::Of<uint8_t>({program->needs().scratch_bytes[0]}))[0]},
      .queue = queue.get(),
      .cancellation = &cancellation};
  REQUIRE_OK(program->Run(context));  // Starts the helper thread.
  const int64_t before = allocations;
  const bool ok = program->Run(context).ok();
  const int64_t made = allocations - before;
  CHECK((ok && before > 0));
  CHECK(made == 0);
}

TEST_CASE("an allocation that fails anywhere in a compilation fails only that compilation") {
  if (!kCanLimitAddressSpace) return;  // A sanitizer would report what is abandoned as a leak.
  const ScopedVariable one_thread("OMP_NUM_THREADS", "1");
  constexpr char kText[] = R"(HloModule m
    ENTRY main { x = f32[100] parameter(0)  ROOT y = f32[100] tanh(x) })";
  const auto compiler = MakeHloCompiler({.cache_folder = ""});
  const CompileTarget target = {Unwrap(MakeHostPlatform(1)->CreateExecutors(1))};
  REQUIRE_OK(compiler->Compile(kText, target));  // LLVM sets itself up.
  const int64_t before = allocations;
  REQUIRE_OK(compiler->Compile(kText, target));
  const int64_t count = allocations - before;
  for (int64_t i = 0; i < count; i += count / 200) {
    failing_allocation = allocations + i;
    const absl::Status status = compiler->Compile(kText, target).status();
    failing_allocation = -1;
    if (!status.ok()) REQUIRE_ERROR(status, kResourceExhausted, "out of memory");
  }
  REQUIRE_OK(compiler->Compile(kText, target));
}

}  // namespace
}  // namespace chorus::testing
