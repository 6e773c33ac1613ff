// Workers, in processes of their own, that die, freeze and come back.

#include <absl/time/clock.h>
#include <sched.h>
#include <sys/mman.h>

#include <csignal>
#include <latch>

#include "tests/cluster/support.h"
#include "tests/cluster/worker_process.h"

namespace chorus::testing {
namespace {

TEST_CASE("a worker that is killed or frozen in a collective fails it, and can come back") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  CAPTURE(signal);
  const WorkerProcess survivor;
  std::optional<WorkerProcess> victim(std::in_place);
  const std::string address = victim->address();
  const std::string lost = "worker " + address + " is lost";
  // A death must be noticed at once, without the help of the silence limit.
  Rig rig(
      On({survivor.address(), address},
         {.replicas = 3, .silence_limit = signal == SIGSTOP ? absl::Seconds(2) : absl::Hours(1)}));
  const ProgramId sum = rig.Load("all-reduce 4 1");
  const Handle old = rig.Put(Floats(1'000'000, 0));
  const Handle running = rig.Run(rig.Load("endless 1000000 1"), {old});
  const Future<Done> ended = rig.client().Send(Await{{running}});
  REQUIRE_OK(rig.Out(Dequeue(), 1).Get());
  const Future<Items> reader = rig.Out(Dequeue(), 1);

  victim->Signal(signal);
  REQUIRE_ERROR(ended.Get(), kUnavailable, lost);
  REQUIRE_ERROR(reader.Get(), kUnavailable, lost);
  REQUIRE_ERROR(rig.Call(Download{running, 0}), kUnavailable, lost);
  REQUIRE_ERROR(rig.Call(Upload{{Floats(4, 1)}}), kUnavailable, lost);
  REQUIRE_ERROR(rig.In(Close(), 1).Get(), kUnavailable, lost);
  REQUIRE_ERROR(rig.Must(GetStatistics()).replicas[1].health, kUnavailable, lost);
  CHECK(rig.Get(old, 2) == Floats(1'000'000, 0));

  signal == SIGSTOP ? victim->Signal(SIGCONT) : static_cast<void>(victim.emplace(address));
  rig.AwaitStatistics([](const Statistics& now) { return now.replicas[1].health.ok(); });
  CHECK(rig.Must(GetStatistics()).replicas[1].restarts == 1);
  RequireSumWorks(rig, sum);
  REQUIRE_ERROR(rig.Call(Download{old, 1}), kUnavailable, "was lost: " + lost);
  rig.Must(Release{{old, running}});
  rig.AwaitNothingInUse();
}

TEST_CASE("a worker that freezes in the middle of an upload is lost too") {
  const WorkerProcess worker;
  auto rig = std::make_unique<Rig>(On({worker.address()}, {.silence_limit = absl::Seconds(2)}));
  worker.Signal(SIGSTOP);
  const Future<Handle> upload =
      rig->client().Send(Upload{.values = {Floats(8'000'000, 1)}, .reply = ReplyWhen::kDone});
  REQUIRE_ERROR(upload.Get(), kUnavailable, "is lost");
  rig.reset();
  REQUIRE_ERROR(Runtime::Start(On({worker.address()}, {.silence_limit = absl::Seconds(1)})),
                kUnavailable, "connect");
}

TEST_CASE(
    "while a worker is frozen, deadlines and cancellations are answered, and nothing is lost") {
  const WorkerProcess other;
  const WorkerProcess frozen;
  Rig rig(
      On({other.address(), frozen.address()}, {.replicas = 2, .silence_limit = absl::Hours(1)}));
  const ProgramId sum = rig.Load("all-reduce 4 1");
  const Handle ones = rig.Put(Floats(4, 1));
  rig.Must(Await{{ones}});
  if (GENERATE(false, true)) RequireSumWorks(rig, sum);
  frozen.Signal(SIGSTOP);

  const Control brief = {.timeout = absl::Milliseconds(1)};
  const std::string silent = "worker " + frozen.address() + " does not answer";
  REQUIRE_ERROR(
      rig.Call(Execute{
          .program = sum, .arguments = {ones}, .reply = ReplyWhen::kDone, .control = brief}),
      kDeadlineExceeded, "timeout");
  REQUIRE_ERROR(rig.Call(Download{.handle = ones, .replica = 1, .control = brief}),
                kDeadlineExceeded, silent);
  REQUIRE_ERROR(rig.Out(Dequeue{.control = brief}, 1).Get(), kDeadlineExceeded, silent);
  // More than the sockets hold. It is unmapped after the answers, so any later use would crash.
  constexpr int64_t kBytes = 64 << 20;
  void* const memory = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const Literal borrowed(Shape::Of<uint8_t>({kBytes}), HostBuffer::Borrow(memory, kBytes));
  const Future<Handle> upload = rig.client().Send(Upload{.values = {borrowed}, .replica = 1});
  const Future<Done> enqueue = rig.In(Enqueue{{borrowed}}, 1);
  REQUIRE_ERROR(rig.Must(GetStatistics()).replicas[1].health, kUnavailable, silent);
  rig.Must(Cancel());
  REQUIRE_ERROR(upload.Get(), kCancelled, silent);
  REQUIRE_ERROR(enqueue.Get(), kCancelled, "cancelled");
  munmap(memory, kBytes);
  CHECK(rig.Get(ones, 0) == Floats(4, 1));

  frozen.Signal(SIGCONT);
  CHECK(rig.Get(ones, 1) == Floats(4, 1));
  RequireSumWorks(rig, sum);
  rig.Must(Release{{ones}});
  rig.AwaitNothingInUse();
  CHECK(rig.Must(GetStatistics()).replicas[1].restarts == 0);

  frozen.Signal(SIGSTOP);
  const Future<Handle> last =
      rig.client().Send(Allocate{.shape = Shape::Of<float>({4}), .reply = ReplyWhen::kDone});
  // A write that cannot end does not hold up the runtime's own end.
  const Future<Handle> stuck =
      rig.client().Send(Upload{.values = {Floats(16'000'000, 0)}, .replica = 1});
  REQUIRE_ERROR(rig.Must(GetStatistics()).replicas[1].health, kUnavailable, silent);
  rig.Must(Shutdown());
  REQUIRE_ERROR(last.Get(), kCancelled, "shutting down");
}

TEST_CASE("a producer that ends while its worker is frozen does not leave a stream open") {
  const WorkerProcess worker;
  Rig rig(On({worker.address()}, {.silence_limit = absl::Hours(1)}));
  const Future<Handles> echo = rig.StartEcho(Shape::Of<float>({4}));
  REQUIRE_OK(rig.In(Enqueue{{Floats(4, 1)}}).Get());
  REQUIRE_OK(rig.Out(Dequeue()).Get());
  worker.Signal(SIGSTOP);
  // This fills the sockets, so that the producer's requests stay in the application.
  const Future<Handle> upload = rig.client().Send(Upload{{Floats(16'000'000, 0)}});
  REQUIRE(!rig.Must(GetStatistics()).replicas[0].health.ok());
  {
    Client producer(rig.runtime());
    producer.SendToInfeed(0, Enqueue{{Floats(4, 2)}});
    producer.SendToInfeed(0, Close());
  }
  REQUIRE_ERROR(rig.In(Close{{.timeout = absl::Milliseconds(1)}}).Get(), kDeadlineExceeded,
                "not answer");
  worker.Signal(SIGCONT);
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Floats(4, 2)});
  REQUIRE_OK(echo.Get());
}

TEST_CASE("destroying a runtime does not wait for a worker's kernel") {
  std::latch begun(1), destroyed(1);
  const Kernel stubborn = [&](const KernelCall& /*call*/) {
    begun.count_down();
    destroyed.wait();
    return absl::OkStatus();
  };
  const Workers pool(1, {.kernels = {{"stubborn", stubborn}}});
  Future<Handles> run = [&] {
    Rig rig(On(pool.addresses));
    const ProgramId program = rig.Must(LoadKernel{.name = "stubborn"}).id;
    Future<Handles> sent =
        rig.client().Send(Execute{.program = program, .reply = ReplyWhen::kDone});
    begun.wait();
    return sent;
  }();
  destroyed.count_down();
  CHECK(absl::IsCancelled(run.Get().status()));
}

TEST_CASE("a worker frees everything of a runtime that has gone") {
  const WorkerProcess worker;
  const int64_t at_rest = worker.CountResources();
  for (int round = 0; round < 5; ++round) {
    Rig rig(On({worker.address(), worker.address()}, {.replicas = 2}));
    StartEndlessSum(rig);
    CHECK(worker.CountResources() > at_rest + 8);
  }
  // A few threads stay, of ours and of gRPC's.
  const absl::Time give_up = absl::Now() + absl::Seconds(60);
  while (worker.CountResources() > at_rest + 4 && absl::Now() < give_up) sched_yield();
  CHECK(worker.CountResources() <= at_rest + 4);
}

}  // namespace
}  // namespace chorus::testing
