#pragma once

// Replicas in other processes, on this machine or others. Link chorus::cluster.

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>

#include "chorus/actors/options.h"  // IWYU pragma: export

namespace chorus {

/// For RuntimeOptions::cluster. Runtime::Start then blocks until every worker has opened its
/// devices, and gives Unavailable, with the worker's address, for one that cannot be reached.
/// In a build without gRPC or Gloo, it and WorkerServer::Start give Unimplemented.
std::shared_ptr<Cluster> MakeCluster();

/// How a worker starts. The platform and the limits are chosen by each runtime that uses it.
struct WorkerOptions {
  /// "HOST:PORT", with an IPv6 address in brackets. Port 0 picks a free one.
  std::string listen = "127.0.0.1:0";
  /// Whoever is let in can run programs here. With TLS that takes a certificate from the authority,
  /// and `insecure` lets in anyone. With neither, the worker serves its own user, on loopback.
  TlsFiles tls;
  bool insecure = false;
  /// The network interface, such as "eth1", for collectives that go directly between workers, in
  /// clear. By default they use the address that the worker is reached at. NCCL does not follow
  /// this, but NCCL_SOCKET_IFNAME in the environment.
  std::string interface;

  /// As in RuntimeOptions. Kernels are named by the application, and never sent.
  std::shared_ptr<Compiler> compiler;
  KernelRegistry kernels;
  /// For each runtime. 0 leaves it to that runtime, or else divides the cores among its replicas
  /// on this machine.
  int host_threads = 0;

  /// Hears what an operator should know and no request reports, such as why NCCL is not used. The
  /// text is for people. Called on any of the worker's threads, which it must not block.
  std::function<void(const std::string&)> on_warning;

  /// As in RuntimeOptions. An application that is silent for longer loses all that it has here.
  bool trusted_network = false;
  absl::Duration silence_limit = absl::Seconds(60);
};

/// Serves this machine's devices, on threads of its own, to any number of runtimes. Everything
/// that one of them has here is freed when it stops or is lost.
class WorkerServer {
 public:
  /// Returns once it is listening. Has the process ignore SIGPIPE, unless it handles that.
  /// InvalidArgument for a bad option; Unavailable if the address cannot be used.
  static absl::StatusOr<std::unique_ptr<WorkerServer>> Start(WorkerOptions options);

  /// Cancels what is unfinished and joins the threads. The runtimes find their worker lost.
  virtual ~WorkerServer() = default;

  /// "HOST:PORT", with the port that was picked.
  virtual const std::string& address() const = 0;
};

}  // namespace chorus
