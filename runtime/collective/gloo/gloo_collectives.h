#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "chorus/runtime/collective/fabric.h"
#include "chorus/runtime/collective/gloo/notice.h"

namespace chorus {

/// Collectives among the replicas of several processes, over Gloo's TCP transport. Devices whose
/// memory the host cannot reach use their fabric, or else go through pinned memory. Members,
/// notices and connections go by runtime-wide numbers.
///
/// A replica does not learn by itself that another has failed or is lost: whoever carries the
/// notices must then cancel the launch everywhere. The process must ignore SIGPIPE, which Gloo
/// raises when it writes to a connection that the peer has given up.
class GlooCollectives : public Collectives {
 public:
  struct Member {
    int replica = 0;
    std::shared_ptr<Executor> executor;
    /// May be null.
    std::shared_ptr<Fabric> fabric;
  };
  struct Options {
    /// Where to listen: on `interface`, or if that is empty on the address of `host`.
    std::string host;
    std::string interface;
    /// Those in this process, and how many there are in all.
    std::vector<Member> members;
    int replica_count = 0;
    /// Gets a notice to Deliver() in the process of its receiver. Called on any thread.
    std::function<void(PeerNotice)> notify;
  };

  static absl::StatusOr<std::shared_ptr<GlooCollectives>> Create(const Options& options);

  /// Never blocks. An error is why the notice's launch must be cancelled.
  virtual absl::Status Deliver(PeerNotice notice) = 0;
};

}  // namespace chorus
