// Compilations that are cancelled, or short of threads or address space.

#include <sys/inotify.h>
#include <unistd.h>

#include <filesystem>
#include <thread>

#include "tests/runtime/compile/harness.h"
#include "tests/support/limits.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

// Has `count` kernels, no two of them alike.
std::string ManyKernels(int count, int64_t size = 100) {
  std::string text = "HloModule m\nENTRY main {\n", shapes, names;
  for (int i = 0; i < count; ++i) {
    const std::string shape = Cat("f32[", size + i, "]");
    text += Cat("i", i, " = ", shape, " iota(), iota_dimension=0\n");
    text += Cat("t", i, " = ", shape, " tanh(i", i, ")\n");
    shapes += Cat(i == 0 ? "" : ", ", shape);
    names += Cat(i == 0 ? "t" : ", t", i);
  }
  return Cat(text, "ROOT all = (", shapes, ") tuple(", names, ") }");
}

int64_t CountFiles(const std::string& folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST_CASE("a cancellation ends code generation after the batch that has begun") {
  const ScopedVariable one_thread("OMP_NUM_THREADS", "1");
  const TemporaryFolder cache;
  Machine machine({.compiler = {.cache_folder = cache.path()}});
  const int events = inotify_init1(IN_CLOEXEC);
  REQUIRE(inotify_add_watch(events, cache.path().c_str(), IN_CREATE | IN_MOVED_TO) >= 0);
  std::jthread canceller([&] {
    char event[4096];
    if (read(events, event, sizeof event) > 0)
      machine.compile_cancellation.Cancel(Cancelled("enough"));
  });
  // It has well over a hundred batches, each of which is stored as it ends.
  REQUIRE_ERROR(machine.Compile(ManyKernels(5000)), kCancelled, "enough");
  canceller.join();
  close(events);
  CHECK(CountFiles(cache.path()) < 50);
}

TEST_CASE("with no thread to be had, a program is compiled and run on the caller's") {
  if (!kCanLimitAddressSpace) return;
  const ScopedVariable threads("OMP_NUM_THREADS", "4");
  const std::string text = ManyKernels(8, 1 << 18);
  const Literals expected = Unwrap(Machine({.threads = 1}).Run(text));
  absl::StatusOr<Literals> results;
  // A new thread has no helpers yet.
  std::jthread([&] {
    const ScopedThreadLimit limit(0);
    results = Machine({.threads = 4}).Run(text);
  }).join();
  CHECK((Unwrap(results) == expected));
}

TEST_CASE("code generation is refused where it has no room") {
  if (!kCanLimitAddressSpace) return;
  const Machine machine;
  {
    const ScopedAddressSpace limit(16 << 20);
    REQUIRE_ERROR(machine.Compile(ManyKernels(2)), kResourceExhausted, "ulimit -v");
  }
  REQUIRE_OK(machine.Compile(ManyKernels(2)));
}

}  // namespace
}  // namespace chorus::testing
