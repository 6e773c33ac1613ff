#include "demo/cli/worker_command.h"

#include <pthread.h>

#include <csignal>
#include <cstdio>

#include "chorus/runtime/compile/hlo_compiler.h"

namespace chorus::cli {

absl::Status RunWorker(const WorkerOptions& flags) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // The worker's threads inherit this, which leaves the signals to this one.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  WorkerOptions options = flags;
  options.compiler = MakeHloCompiler();
  const auto worker = WorkerServer::Start(std::move(options));
  if (!worker.ok()) return worker.status();
  std::printf("%s\n", (*worker)->address().c_str());
  std::fflush(stdout);
  int signal = 0;
  sigwait(&signals, &signal);
  // A second one does not wait for a step that cannot be cancelled.
  pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
  return absl::OkStatus();
}

}  // namespace chorus::cli
