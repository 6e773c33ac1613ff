// Who owns what in one process: a device's resources, the application's memory, and the process.

#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "chorus/runtime/device/compiler.h"
#include "chorus/runtime/device/wait.h"
#include "tests/support/limits.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

absl::Status Increment(const KernelCall& call) {
  for (int32_t& element : call.outputs[0].as<int32_t>()) ++element;
  return absl::OkStatus();
}

ProgramId LoadIncrement(Rig& rig, bool brief = false) {
  return rig
      .Must(LoadKernel{.name = "increment",
                       .parameters = {Quad()},
                       .result = Quad(),
                       .aliases = {{0, 0}},
                       .brief = brief})
      .id;
}

int32_t& FirstOf(const Lease& lease) {
  return *static_cast<int32_t*>(lease.buffers[0].leaves[0].address);
}

// A replica's threads have its number at the end of their names.
int ThreadsOf(int replica) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::getline(std::ifstream(task.path() / "comm"), name);
    count += name.ends_with(Cat(" ", replica)) ? 1 : 0;
  }
  return count;
}

TEST_CASE("a reset returns a device's memory, staging and threads, while the others go on") {
  Rig rig({.replicas = 2, .kernels = {{"increment", Increment}}, .force_staging = true});
  const Literal large = Pattern(Shape::Of<uint8_t>({1 << 20}));
  const Handle kept = rig.Put(large);
  rig.Must(Release{{rig.Must(Upload{.values = {large}, .reply = ReplyWhen::kDone})}});
  CHECK(rig.Get(kept, 1) == large);
  rig.Must(RunOverFeeds{.program = rig.LoadIdentity(large.shape()),
                        .infeed_parameters = {0},
                        .outfeed_results = {0},
                        .replicas = {1}});
  REQUIRE_OK(rig.In(Enqueue{std::vector(3, large)}, 1).Get());
  REQUIRE_OK(rig.Out(Dequeue(), 1).Get());
  const ReplicaStatistics before = rig.Must(GetStatistics()).replicas[1];
  CHECK((before.staging_bytes > 0 && before.device_memory.bytes_in_use >= 2 << 20 &&
         ThreadsOf(1) == 5));

  const Handle counter = rig.Must(Upload{.values = {Repeat(0)}, .replica = 0});
  const Execute count = {.program = LoadIncrement(rig),
                         .arguments = {counter},
                         .replicas = {0},
                         .donations = {Donation::kUpdate}};
  rig.Must(Execute{.program = rig.LoadGated(Quad()),
                   .arguments = {counter},
                   .replicas = {0},
                   .donations = {Donation::kUpdate}});
  for (int i = 0; i < 100; ++i) rig.Must(count);
  rig.Must(ResetDevice{1});

  // The feeds drop their items in their own time, and a thread stays listed for a moment after it
  // is joined.
  rig.AwaitStatistics([](const Statistics& now) {
    const ReplicaStatistics& fresh = now.replicas[1];
    return fresh.device_memory.bytes_in_use + fresh.pinned_memory.bytes_in_use == 0 &&
           ThreadsOf(1) == 0;
  });
  const ReplicaStatistics after = rig.Must(GetStatistics()).replicas[1];
  CHECK(after.device_memory.pooled_bytes + after.pinned_memory.pooled_bytes + after.staging_bytes +
            after.queued_jobs ==
        0);
  rig.gate().Open();
  CHECK(rig.Get(counter) == Repeat(100));
  CHECK(rig.Get(kept, 0) == large);
  CHECK(rig.Get(rig.Run(count.program, {rig.Put(Repeat(1))}), 1) == Repeat(2));
}

TEST_CASE("a chain of updates is sent without waiting for any answer") {
  Rig rig({.kernels = {{"increment", Increment}}, .max_unfinished_requests = 8});
  const Handle counter = rig.Must(Upload{.values = {Repeat(0)}, .reply = ReplyWhen::kDone});
  const Execute count = {.program = LoadIncrement(rig, /*brief=*/true),
                         .arguments = {counter},
                         .donations = {Donation::kUpdate}};
  for (int i = 0; i < 10'000; ++i) rig.client().Send(count);
  CHECK(rig.Get(counter) == Repeat(10'000));
  CHECK(rig.Must(GetStatistics()).handles == 1);
  CHECK(rig.Memory().peak_bytes == 16);
}

TEST_CASE("registered memory is updated in place, at any address") {
  Rig rig({.kernels = {{"increment", Increment}}});
  alignas(64) std::array<std::byte, 80> memory = {};
  const int offset = GENERATE(0, 4, 1);
  const Handle handle = rig.Must(Register{{{.shape = Quad(), .leaves = {{&memory[offset], 16}}}}});
  const Handle result = rig.Run(LoadIncrement(rig), {handle});
  CHECK(rig.Must(Resolve{result}).buffers[0].leaves[0].address == &memory[offset]);
  CHECK(memory[offset] == std::byte{1});
  // Only an address that does not suit the element type needs a stand-in.
  CHECK(rig.Memory().peak_bytes == (offset == 1 ? 16 : 0));
}

TEST_CASE("memory that is registered as read-only is never written") {
  Rig rig({.kernels = {{"increment", Increment}}});
  std::array<int32_t, 4> memory = {1, 1, 1, 1};
  const Register registration = {
      {{.shape = Quad(), .leaves = {{memory.data(), 16}}, .read_only = true}}};
  CHECK(rig.Get(rig.Run(LoadIncrement(rig), {rig.Must(registration)})) == Repeat(2));
  const Handle written = rig.Must(registration);
  CHECK(rig.Must(Resolve{written}).buffers[0].read_only);
  rig.Must(WriteBytes{{written}, Repeat(3).buffer()});
  CHECK(rig.Get(written) == Repeat(3));
  FirstOf(rig.Must(Resolve{.handle = rig.Must(registration), .for_writing = true})) = 4;
  CHECK(memory == std::array{1, 1, 1, 1});
}

TEST_CASE("a lease for reading never changes, and one for writing stays with its handle") {
  Rig rig({.kernels = {{"increment", Increment}}});
  const Handle handle = rig.Put(Repeat(1));
  const Lease earlier = rig.Must(Resolve{handle});
  const Lease writer = rig.Must(Resolve{.handle = handle, .for_writing = true});
  FirstOf(writer) = 2;
  const Lease later = rig.Must(Resolve{handle});
  const Handle split = rig.Must(SplitByReplica{handle}).handles[0];
  rig.Must(Await{{split}});

  rig.Must(WriteBytes{{handle}, Repeat(5).buffer()});
  rig.Must(Execute{.program = LoadIncrement(rig),
                   .arguments = {handle},
                   .reply = ReplyWhen::kDone,
                   .donations = {Donation::kUpdate}});
  CHECK(std::exchange(FirstOf(writer), 7) == 6);
  CHECK(rig.Get(handle) == Literal::Vector<int32_t>({7, 6, 6, 6}));
  CHECK((FirstOf(earlier) == 1 && FirstOf(later) == 2));
  CHECK(rig.Get(split) == Literal::Vector<int32_t>({2, 1, 1, 1}));
}

TEST_CASE("the caller's memory is not touched after the answer, even if everything is destroyed") {
  const Literal large = Pattern(Shape::Of<uint8_t>({8 << 20}));
  for (int round = 0; round < 20; ++round) {
    auto runtime = Unwrap(Runtime::Start({.force_staging = true}));
    auto client = std::make_unique<Client>(*runtime);
    const Handle handle =
        Unwrap(client->Call(Upload{.values = {large}, .reply = ReplyWhen::kDone}));
    std::vector<uint8_t> own(8 << 20);
    const Future<Literal> answer = client->Send(
        DownloadInto{handle, Literal(large.shape(), HostBuffer::Borrow(own.data(), 8 << 20))});
    REQUIRE_OK(client->Call(GetStatistics()));
    std::jthread destroyer([&] { round % 2 == 0 ? runtime.reset() : client.reset(); });
    answer.Get().IgnoreError();
    std::ranges::fill(own, 0);
    destroyer.join();
    client.reset();
    runtime.reset();
    REQUIRE(std::ranges::count(own, 0) == std::ssize(own));
  }
}

TEST_CASE("a timeout that passes during a kernel is not said to have passed on arrival") {
  Rig rig({.kernels = {{"stubborn", [](const KernelCall& call) {
                          WaitUntilCancelled(*call.cancellation).IgnoreError();
                          return absl::OkStatus();
                        }}}});
  const Program program = rig.Must(LoadKernel{.name = "stubborn", .result = Quad()});
  const absl::Status status = rig.client().Run(program, {}, {absl::Milliseconds(2)}).status();
  REQUIRE_ERROR(status, kDeadlineExceeded, "the timeout has passed");
}

TEST_CASE("a compilation that will not stop holds up no other load") {
  struct SlowCompiler final : Compiler {
    absl::StatusOr<ProgramSignature> Inspect(std::string_view text) const override {
      return inner->Inspect(text);
    }
    absl::StatusOr<std::shared_ptr<const Executable>> Compile(
        std::string_view text, const CompileTarget& target) const override {
      if (text == "slow") gate.Pass(Cancellation()).IgnoreError();
      return inner->Compile(text, target);
    }

    const std::shared_ptr<Compiler> inner = MakeScriptedCompiler();
    mutable Gate gate;
  };
  const auto compiler = std::make_shared<SlowCompiler>();
  Rig rig({.compiler = compiler});
  const Future<Program> slow = rig.client().Send(LoadProgram{"slow"});
  compiler->gate.AwaitArrivals(1);
  rig.Must(Cancel());
  CHECK(absl::IsCancelled(slow.Get().status()));
  CHECK(rig.Call(LoadProgram{"copy"}).ok());
  compiler->gate.Open();
}

TEST_CASE("work that cannot have a thread fails with the cause, and the next is tried afresh") {
  if (!kCanLimitAddressSpace) return;
  Rig rig({.kernels = {{"increment", Increment}}});
  const Execute count = {.program = LoadIncrement(rig),
                         .arguments = {rig.Put(Repeat(0))},
                         .keep_arguments = true,
                         .reply = ReplyWhen::kDone};
  {
    const ScopedThreadLimit limit(0);
    REQUIRE_ERROR(rig.Call(LoadProgram{"copy"}), kResourceExhausted, "thread");
    REQUIRE_ERROR(rig.Call(count), kResourceExhausted, "thread");
  }
  CHECK(rig.Get(rig.Must(count).handles[0]) == Repeat(1));
  REQUIRE_OK(rig.Call(LoadProgram{"copy"}));
}

// Gives whether `body` returned true in a forked child.
bool InChild(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child == 0) _exit(body() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST_CASE("in a forked child, the parent's runtime refuses at once and can be destroyed") {
  auto runtime = Unwrap(Runtime::Start());
  auto client = std::make_unique<Client>(*runtime);
  const Future<Items> waiting = client->SendToOutfeed(0, Dequeue());
  const auto pass_on = [](const auto& answer) { return answer.status(); };
  waiting.Then(pass_on);
  CHECK(InChild([&] {
    const bool refused =
        absl::IsFailedPrecondition(client->Call(GetStatistics()).status()) &&
        absl::IsFailedPrecondition(Client(*runtime).SendToInfeed(0, Close()).Get().status()) &&
        absl::IsFailedPrecondition(client->Send(GetStatistics()).Then(pass_on).Get().status()) &&
        absl::IsFailedPrecondition(waiting.Get().status());
    client.reset();
    runtime.reset();
    return refused;
  }));
  REQUIRE_OK(client->Call(GetStatistics()));
}

}  // namespace
}  // namespace chorus::testing
