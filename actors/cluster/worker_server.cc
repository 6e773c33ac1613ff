#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <csignal>
#include <cstdio>

#include "chorus/actors/cluster/network.h"
#include "chorus/actors/cluster/worker_session.h"
#include "chorus/actors/support/options_check.h"
#include "chorus/actors/support/settings.h"
#include "chorus/runtime/core/status.h"

namespace chorus {

absl::StatusOr<std::unique_ptr<WorkerServer>> WorkerServer::Start(WorkerOptions options) {
  CHORUS_RETURN_IF_ERROR(Validate({.kernels = options.kernels,
                                   .host_threads = options.host_threads,
                                   .silence_limit = options.silence_limit}));
  CHORUS_RETURN_IF_ERROR(CheckInterface(options.interface));
  if (!options.on_warning) {
    options.on_warning = [](const std::string& warning) {
      std::fprintf(stderr, "chorus: warning: %s\n", warning.c_str());
    };
  }
  // Gloo writes to sockets whose other end may have gone.
  struct sigaction present = {};
  if (sigaction(SIGPIPE, nullptr, &present) == 0 && present.sa_handler == SIG_DFL)
    std::signal(SIGPIPE, SIG_IGN);

  struct Actors {
    caf::actor_system_config config;
    std::unique_ptr<caf::actor_system> system;
  };
  const auto actors = std::make_shared<Actors>();
  CHORUS_ASSIGN_OR_RETURN(actors->system, StartActorSystem(actors->config));
  return cluster::Serve(options, [=](const cluster::Hello& hello, const cluster::Address& own,
                                     std::shared_ptr<cluster::Call> call) {
    const bool wildcard = own.host == "0.0.0.0" || own.host == "::";
    return cluster::OpenSession(*actors->system, MakeThreadQueue, options,
                                wildcard ? hello.host : own.host, hello, std::move(call));
  });
}

}  // namespace chorus
