#pragma once

// Calls over gRPC, which brings flow control, size limits, keep-alive and TLS.

#include "chorus/actors/cluster/cluster.h"
#include "chorus/actors/cluster/link.h"
#include "chorus/actors/cluster/listener.h"
#include "chorus/runtime/device/task_thread.h"

namespace chorus::cluster {

/// Starts a call to the worker at `address`. Never blocks: the first read shows any failure.
using Dialer = std::function<std::shared_ptr<Call>(const std::string& address, const Hello& hello)>;
/// Each of its calls must have been closed when its last copy goes. Its thread then ends, at once
/// unless a write to a silent worker is under way.
absl::StatusOr<Dialer> MakeDialer(const RuntimeOptions& options);

/// Takes an application that has been let in, on a thread that may block. After an error the call
/// is closed for it.
using Host = std::function<absl::Status(const Hello&, const Address& own, std::shared_ptr<Call>)>;
/// Destroying the server ends its calls, and blocks until their owners have let go of them.
absl::StatusOr<std::unique_ptr<WorkerServer>> Serve(const WorkerOptions& options, Host host);

/// Starts a runtime's devices with `dialer`, as Cluster::Connect does.
absl::StatusOr<Deployment> ConnectWith(const Dialer& dialer, caf::actor_system& system,
                                       const RuntimeOptions& options, ThreadGroup& threads);

}  // namespace chorus::cluster
