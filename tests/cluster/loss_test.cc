// Workers, in processes of their own, that die, freeze and come back.

#include <absl/time/clock.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "tests/cluster/support.h"

namespace chorus::testing {
namespace {

class WorkerProcess {
 public:
  explicit WorkerProcess(std::string listen = "127.0.0.1:0") {
    int input[2];
    int output[2];
    REQUIRE((pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output[1], STDOUT_FILENO);
    std::string program = CHORUS_TEST_WORKER;
    char* const arguments[] = {program.data(), listen.data(), nullptr};
    REQUIRE(posix_spawn(&pid_, program.c_str(), &actions, nullptr, arguments, environ) == 0);
    posix_spawn_file_actions_destroy(&actions);
    close(input[0]);
    close(output[1]);
    lifeline_ = input[1];
    for (char letter = 0; read(output[0], &letter, 1) == 1 && letter != '\n';) address_ += letter;
    close(output[0]);
  }
  WorkerProcess(const WorkerProcess&) = delete;
  WorkerProcess& operator=(const WorkerProcess&) = delete;

  // One that was not killed must end cleanly, which under a sanitizer also means without a leak.
  ~WorkerProcess() {
    Signal(SIGCONT);
    close(lifeline_);
    int status = 0;
    waitpid(pid_, &status, 0);
    CHECK((status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)));
  }

  const std::string& address() const { return address_; }
  void Signal(int signal) const { kill(pid_, signal); }

  /// Its threads and open files.
  int64_t CountResources() const {
    const auto count = [&](const char* kind) {
      return std::distance(std::filesystem::directory_iterator(Cat("/proc/", pid_, "/", kind)), {});
    };
    return count("task") + count("fd");
  }

 private:
  pid_t pid_ = 0;
  int lifeline_ = -1;
  std::string address_;
};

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
  const Future<Handle> upload = rig->client().Send(Upload{{Floats(8'000'000, 1)}});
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
