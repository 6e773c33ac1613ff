// CUDA workers, in processes of their own, on the stand-in driver and its NCCL.

#include <absl/time/clock.h>

#include <csignal>
#include <cstdlib>
#include <fstream>

#include "tests/cluster/support.h"
#include "tests/cluster/worker_process.h"
#include "tests/support/paths.h"

namespace chorus::testing {
namespace {

std::string LibraryPath(const std::string& first) {
  std::string setting = Cat("LD_LIBRARY_PATH=", first, ":", CHORUS_STAND_IN_DIR);
  if (const char* inherited = std::getenv("LD_LIBRARY_PATH")) setting += Cat(":", inherited);
  return setting;
}

/// Workers with the same `machine` see the same GPUs. `libraries` is searched before the stand-in.
class CudaWorker : public WorkerProcess {
 public:
  explicit CudaWorker(int machine, const std::string& listen = "127.0.0.1:0",
                      const std::string& libraries = CHORUS_STAND_IN_DIR)
      : WorkerProcess(listen, {Cat("CUDA_STAND_IN_MACHINE=", machine), LibraryPath(libraries)}) {}

  int64_t Calls(const std::string& function) const { return std::stoll(Ask("calls " + function)); }
  void AwaitCalls(const std::string& function, int64_t count) const {
    const absl::Time give_up = absl::Now() + absl::Seconds(60);
    while (Calls(function) < count) REQUIRE(absl::Now() < give_up);
  }
};

RuntimeOptions OnGpus(const CudaWorker& first, const CudaWorker& second, int replicas = 2) {
  return On({first.address(), second.address()},
            {.platform = "cuda", .replicas = replicas, .silence_limit = absl::Seconds(3)});
}

// Gives the result of an all-reduce that `first` has queued, and that `second` holds up.
Handle StartHeldSum(Rig& rig, const CudaWorker& first, const CudaWorker& second, Control control) {
  RequireSumWorks(rig);
  const ProgramId sum = rig.Load("all-reduce 4 1");
  const Handle ones = rig.Put(Floats(4, 1));
  rig.Must(Await{{ones}});
  second.Ask("pause");
  const Handle result =
      rig.Must(Execute{.program = sum, .arguments = {ones}, .control = control}).handles[0];
  rig.Must(Release{{ones}});
  first.AwaitCalls("ncclAllReduce", 2);
  second.AwaitCalls("ncclAllReduce", 2);
  return result;
}

TEST_CASE("CUDA workers run every collective through NCCL") {
  const auto [replicas, groups] = GENERATE(table<int, int>({{2, 1}, {3, 1}, {6, 3}}));
  const CudaWorker first(1);
  const CudaWorker second(2);
  Rig rig(OnGpus(first, second, replicas));
  RequireSameAsInProcess(rig, groups, {6, 8'202});
  for (const CudaWorker* worker : {&first, &second}) {
    for (const char* function :
         {"ncclAllReduce", "ncclReduceScatter", "ncclAllGather", "ncclSend", "ncclRecv"}) {
      CHECK(worker->Calls(function) > 0);
    }
    CHECK(worker->Calls("ncclCommAbort") == 0);
    CHECK(worker->Ask("warnings").empty());
  }
  REQUIRE_ERROR(rig.Call(Await{{rig.Run(rig.Load("mismatch 8 1"), {rig.Put(Floats(8, 1))})}}),
                kFailedPrecondition, "have reached different collectives");
  RequireSumWorks(rig);
}

TEST_CASE("CUDA workers that cannot use NCCL say why, once, and go through the host") {
  const TemporaryFolder broken;
  std::ofstream(broken / "libnccl.so.2").put('?');
  const std::string trouble =
      GENERATE("one GPU", "no library", "ncclGetUniqueId", "ncclCommInitRankConfig");
  CAPTURE(trouble);
  const CudaWorker troubled(1, "127.0.0.1:0",
                            trouble == "no library" ? broken.path() : CHORUS_STAND_IN_DIR);
  const CudaWorker other(trouble == "one GPU" ? 1 : 2);
  if (trouble.starts_with("nccl")) troubled.Ask("fail " + trouble);
  // The programs list replicas from the last, which therefore makes the id.
  Rig rig(OnGpus(other, troubled));
  RequireSameAsInProcess(rig, 1, {6});
  CHECK(other.Calls("ncclAllReduce") == 0);
  CHECK_THAT(troubled.Ask("warnings"), Contains(trouble == "one GPU"      ? "1 and 0 share a GPU"
                                                : trouble == "no library" ? "libnccl.so.2"
                                                                          : "NCCL failed"));
  for (const CudaWorker* worker : {&troubled, &other})
    CHECK(std::ranges::count(worker->Ask("warnings"), ';') == 1);
}

TEST_CASE("a CUDA worker that is killed or frozen inside NCCL fails it, and can come back") {
  const int signal = GENERATE(SIGKILL, SIGSTOP);
  CAPTURE(signal);
  const CudaWorker survivor(1);
  std::optional<CudaWorker> victim(std::in_place, 2);
  const std::string address = victim->address();
  Rig rig(OnGpus(survivor, *victim));
  const Handle held = StartHeldSum(rig, survivor, *victim, {});

  victim->Signal(signal);
  // Only the survivor is asked, so its own kernel must have been stopped.
  REQUIRE_ERROR(rig.Call(Download{held, 0}), kUnavailable, "worker " + address + " is lost");
  CHECK(survivor.Calls("ncclCommAbort") == 1);

  signal == SIGSTOP ? victim->Signal(SIGCONT) : static_cast<void>(victim.emplace(2, address));
  victim->Ask("resume");
  rig.AwaitStatistics([](const Statistics& now) { return now.replicas[1].health.ok(); });
  RequireSumWorks(rig);
  CHECK(survivor.Calls("ncclAllReduce") == 3);
  rig.Must(Release{{held}});
  rig.AwaitNothingInUse();
}

TEST_CASE("cancellation and deadlines abort NCCL, which then connects again") {
  const bool timed = GENERATE(false, true);
  const CudaWorker first(1);
  const CudaWorker second(2);
  Rig rig(OnGpus(first, second));
  const Control control = {.timeout = timed ? absl::Seconds(1) : absl::InfiniteDuration(),
                           .ticket = Ticket::New()};
  const Handle held = StartHeldSum(rig, first, second, control);
  if (!timed) rig.Must(Cancel{control.ticket});
  CHECK(rig.Call(Download{held, 0}).status().code() ==
        (timed ? absl::StatusCode::kDeadlineExceeded : absl::StatusCode::kCancelled));
  second.Ask("resume");
  RequireSumWorks(rig);
  CHECK(first.Calls("ncclCommInitRankConfig") == 2);
  CHECK(first.Calls("ncclAllReduce") == 3);
}

TEST_CASE("no replica keeps the result of a collective that another has aborted") {
  const bool ruined = GENERATE(false, true);
  const CudaWorker first(1);
  const CudaWorker second(2);
  Rig rig(OnGpus(first, second));
  const Handle held = StartHeldSum(rig, first, second, {});
  second.Ask(ruined ? "ruin" : "fail ncclCommGetAsyncError");
  if (!ruined) second.AwaitCalls("ncclCommAbort", 1);
  second.Ask("resume");
  first.AwaitCalls("ncclCommAbort", 1);
  const absl::Status status = rig.Call(Download{held, 0}).status();
  CHECK_THAT(status.ToString(), Contains(ruined ? "CUDA device 0 is lost" : "NCCL failed"));
}

}  // namespace
}  // namespace chorus::testing
