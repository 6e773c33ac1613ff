#include "demo/cli/worker_command.h"

#include <cstdio>
#include <cstdlib>
#include <future>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/core/status.h"
#include "demo/common/interrupts.h"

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

absl::Status RunWorker(const WorkerFlags& flags) {
  ConfineNccl(flags);
  std::promise<void> stop;
  CHORUS_ASSIGN_OR_RETURN(const std::unique_ptr<Interrupts> interrupts, Interrupts::Watch());
  interrupts->OnFirst([&stop] { stop.set_value(); });
  WorkerOptions options = static_cast<const WorkerOptions&>(flags);
  options.compiler = MakeHloCompiler({.allow_tf32 = flags.tf32});
  const auto worker = WorkerServer::Start(std::move(options));
  if (!worker.ok()) return worker.status();
  std::printf("%s\n", (*worker)->address().c_str());
  std::fflush(stdout);
  stop.get_future().wait();
  return absl::OkStatus();
}

}  // namespace chorus::cli
