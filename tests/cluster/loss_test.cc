// Workers, in processes of their own, that die, freeze and come back.

#include <absl/time/clock.h>
#include <sched.h>

#include <csignal>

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
  Rig rig(On({survivor.address(), address}, {.replicas = 3}));
  const ProgramId sum = rig.Load("all-reduce 4 1");
  const Handle old = rig.Put(Floats(1'000'000, 0));
  const Handle running = rig.Run(rig.Load("endless 1000000 1"), {old});
  const Future<Done> ended = rig.client().Send(Await{{running}});
  REQUIRE_OK(rig.Out(Dequeue(), 1).Get());
  const Future<Items> reader = rig.Out(Dequeue(), 1);

  victim->Signal(signal);
  const absl::Time start = absl::Now();
  REQUIRE_ERROR(ended.Get(), kUnavailable, lost);
  CHECK(absl::ToDoubleSeconds(absl::Now() - start) < 3);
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

TEST_CASE("a runtime stops although its worker is frozen in the middle of an upload") {
  const WorkerProcess worker;
  auto rig = std::make_unique<Rig>(On({worker.address()}));
  worker.Signal(SIGSTOP);
  const Future<Handle> upload =
      rig->client().Send(Upload{.values = {Floats(8'000'000, 1)}, .reply = ReplyWhen::kDone});
  REQUIRE_ERROR(upload.Get(), kUnavailable, "is lost");
  rig.reset();
  REQUIRE_ERROR(Runtime::Start(On({worker.address()})), kUnavailable, "does not answer");
}

TEST_CASE("a worker frees everything of a runtime that has gone") {
  const WorkerProcess worker;
  // The first runtime starts two threads that stay.
  const int64_t at_rest = worker.CountResources() + 2;
  for (int round = 0; round < 3; ++round) {
    Rig rig(On({worker.address(), worker.address()}, {.replicas = 2}));
    rig.Run(rig.Load("endless 100000 1"), {rig.Put(Floats(100'000, 0))});
    REQUIRE_OK(rig.Out(Dequeue()).Get());
    CHECK(worker.CountResources() > at_rest);
  }
  const absl::Time give_up = absl::Now() + absl::Seconds(60);
  while (worker.CountResources() > at_rest && absl::Now() < give_up) sched_yield();
  CHECK(worker.CountResources() <= at_rest);
}

}  // namespace
}  // namespace chorus::testing
