#pragma once

// Who may talk to whom.

#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>

#include "chorus/actors/cluster/listener.h"
#include "chorus/actors/options.h"

namespace chorus::cluster {

/// With no files these use no TLS. A worker reads the files again for each new connection, and
/// keeps the last good ones while they are being replaced.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ApplicationCredentials(
    const TlsFiles& tls);
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> WorkerCredentials(const TlsFiles& tls);

/// PermissionDenied unless this process's user holds the other end of the loopback connection from
/// `peer`, as gRPC names it, to `own`.
absl::Status CheckSameUser(const std::string& peer, const Address& own);

}  // namespace chorus::cluster
