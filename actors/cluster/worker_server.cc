#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <csignal>

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/network.h"
#include "chorus/actors/cluster/tls.h"
#include "chorus/actors/cluster/worker_session.h"
#include "chorus/actors/support/options_check.h"
#include "chorus/actors/support/settings.h"
#include "chorus/runtime/collective/gloo/wire.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace cluster {
namespace {

// Gloo writes to sockets whose other end may have gone.
void IgnoreBrokenPipes() {
  struct sigaction present = {};
  if (sigaction(SIGPIPE, nullptr, &present) == 0 && present.sa_handler == SIG_DFL)
    std::signal(SIGPIPE, SIG_IGN);
}

class Server final : public WorkerServer {
 public:
  Server(WorkerOptions options, std::unique_ptr<Network> network)
      : options_(std::move(options)), network_(std::move(network)) {}

  ~Server() override {
    opener_->Stop();
    network_.reset();
  }

  absl::Status Listen(const Address& address) {
    CHORUS_ASSIGN_OR_RETURN(system_, StartActorSystem(config_));
    const auto host = [this, address](std::string bytes, Link link, auto answer) {
      const absl::Status started = opener_->Submit([=, this] {
        Hello hello;
        const absl::Status status = Decode(bytes, hello);
        answer(status.ok()
                   ? OpenSession(*system_, options_, address.wildcard() ? hello.host : address.host,
                                 hello, link)
                   : status);
      });
      if (!started.ok()) answer(started);
    };
    CHORUS_ASSIGN_OR_RETURN(const uint16_t port, network_->Serve(address, host));
    address_ = Address{address.host, port}.ToString();
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

 private:
  const WorkerOptions options_;
  caf::actor_system_config config_;
  std::unique_ptr<caf::actor_system> system_;
  // Opening devices blocks.
  const std::unique_ptr<TaskQueue> opener_ = MakeThreadQueue("opener");
  std::unique_ptr<Network> network_;
  std::string address_;
};

absl::StatusOr<std::unique_ptr<WorkerServer>> StartServer(WorkerOptions options) {
  CHORUS_RETURN_IF_ERROR(
      Validate({.kernels = options.kernels, .host_threads = options.host_threads}));
  CHORUS_ASSIGN_OR_RETURN(const Address named, Address::Parse(options.listen));
  CHORUS_ASSIGN_OR_RETURN(const Address address, named.Resolve());
  if (!address.loopback() && !UsesTls(options.tls) && !options.insecure) {
    return InvalidArgument("anyone who can reach ", options.listen,
                           " could run programs here; give a TLS certificate, key and authority, "
                           "or say that the worker is insecure");
  }
  if (!options.interface.empty())
    CHORUS_RETURN_IF_ERROR(mesh::OpenDevice("", options.interface).status());
  CHORUS_ASSIGN_OR_RETURN(std::unique_ptr<Network> network, Network::Start(options.tls));
  IgnoreBrokenPipes();
  if (!options.on_warning) options.on_warning = [](const std::string& /*warning*/) {};
  auto server = std::make_unique<Server>(std::move(options), std::move(network));
  CHORUS_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace
}  // namespace cluster

absl::StatusOr<std::unique_ptr<WorkerServer>> WorkerServer::Start(WorkerOptions options) {
  return cluster::StartServer(std::move(options));
}

}  // namespace chorus
