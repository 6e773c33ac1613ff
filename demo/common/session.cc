#include "demo/common/session.h"

#include <absl/time/clock.h>
#include <pthread.h>

#include <csignal>
#include <cstdio>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/runtime/core/file.h"

namespace chorus::cli {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

absl::Status Session::Run(const RuntimeFlags& flags, int replicas,
                          std::shared_ptr<Compiler> compiler,
                          const std::function<absl::Status(Session&)>& body) {
  const absl::Time deadline = flags.timeout_seconds > 0
                                  ? absl::Now() + absl::Seconds(flags.timeout_seconds)
                                  : absl::InfiniteFuture();
  // Every thread inherits this, which leaves the signals to the watcher.
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  auto runtime = Runtime::Start(
      {.platform = flags.platform,
       .replicas = replicas,
       .compiler = std::move(compiler),
       .memory = flags.memory == "unified" ? MemoryKind::kUnified : MemoryKind::kDevice,
       .workers = flags.workers,
       .tls = flags.tls,
       .cluster = MakeCluster()});
  if (!runtime.ok()) return runtime.status();

  Session session(*std::move(runtime), deadline);
  absl::Status status;
  if (!flags.trace.empty()) status = session.client().Call(StartTrace()).status();
  if (status.ok()) status = body(session);
  if (!flags.trace.empty()) {
    const absl::StatusOr<Trace> trace = session.client().Call(StopTrace());
    status.Update(trace.ok() ? WriteFile(flags.trace, {trace->ToJson()}) : trace.status());
  }
  return !status.ok() && session.interrupted_ ? absl::CancelledError("interrupted") : status;
}

Session::Session(std::unique_ptr<Runtime> runtime, absl::Time deadline)
    : runtime_(std::move(runtime)), client_(*runtime_), deadline_(deadline) {
  signal_watcher_ = std::thread([this] {
    const sigset_t signals = StopSignals();
    for (int signal = 0; sigwait(&signals, &signal) == 0 && !finished_;) {
      // A second one does not wait for a step that cannot be cancelled.
      if (interrupted_.exchange(true)) std::_Exit(1);
      client_.Send(Shutdown());
    }
  });
}

Session::~Session() {
  finished_ = true;
  pthread_kill(signal_watcher_.native_handle(), SIGINT);
  signal_watcher_.join();
}

Control Session::control() const {
  return {.timeout = deadline_ == absl::InfiniteFuture() ? absl::InfiniteDuration()
                                                         : deadline_ - absl::Now()};
}

int Report(const char* command, const absl::Status& status) {
  if (!status.ok()) {
    std::fprintf(stderr, "%s: %s\n", command, std::string(status.message()).c_str());
  } else if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    std::fprintf(stderr, "%s: cannot write to standard output\n", command);
  } else {
    return 0;
  }
  return 1;
}

}  // namespace chorus::cli
