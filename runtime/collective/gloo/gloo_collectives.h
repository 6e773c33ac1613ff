#pragma once

#include "chorus/runtime/collective/fabric.h"
#include "chorus/runtime/collective/gloo/peers.h"

namespace chorus {

class Executor;

/// Collectives among the replicas of several processes, with Gloo. Devices whose memory the host
/// cannot reach use their fabric, or else go through pinned memory.
///
/// A replica does not learn by itself that another has failed or is lost: whoever carries the
/// messages must then cancel the launch everywhere. The process must ignore SIGPIPE, which Gloo
/// raises when it writes to a connection that the peer has given up.
class GlooCollectives : public Collectives, public Peers {
 public:
  struct Member {
    int replica = 0;
    std::shared_ptr<Executor> executor;
    /// May be null.
    std::shared_ptr<Fabric> fabric;
  };

  /// `members` are this process's replicas. Executions on those alone use `local`.
  static absl::StatusOr<std::shared_ptr<GlooCollectives>> Create(
      const PeerOptions& options, const std::vector<Member>& members,
      std::shared_ptr<Collectives> local);
};

}  // namespace chorus
