#include "demo/cli/worker_command.h"

#include <pthread.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "chorus/runtime/compile/hlo_compiler.h"

namespace chorus::cli {
namespace {

// Left alone, NCCL would listen beyond loopback even if the worker does not.
void ConfineNccl(const WorkerOptions& flags) {
  const bool loopback_only = flags.tls.certificate.empty() && !flags.insecure;
  if (flags.interface.empty() && !loopback_only) return;
  const std::string exactly = "=" + (flags.interface.empty() ? "lo" : flags.interface);
  setenv("NCCL_SOCKET_IFNAME", exactly.c_str(), /*overwrite=*/0);
}

}  // namespace

absl::Status RunWorker(const WorkerOptions& flags) {
  ConfineNccl(flags);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // The worker's threads inherit this, which leaves the signals to this one.
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  WorkerOptions options = flags;
  options.compiler = MakeHloCompiler();
  options.on_warning = [](const std::string& warning) {
    std::fprintf(stderr, "chorus: warning: %s\n", warning.c_str());
  };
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
