#pragma once

#include <gloo/context.h>
#include <gloo/transport/device.h>

#include "chorus/runtime/collective/gloo/endpoint.h"

namespace chorus::mesh {

/// One replica's Gloo context for one ordered group. It lasts from launch to launch, until a
/// collective fails. Only the thread that runs the replica's program uses it, and its calls throw.
///
/// Gloo's algorithms run on a transport of ours, which adds cancellation to Gloo's TCP transport.
/// Unless every member has that, it sends the bytes as messages.
class Group {
 public:
  using Device = std::shared_ptr<gloo::transport::Device>;

  /// Waits for every member to do the same. `tcp` may be null. `fabric` is shown to the others.
  Group(Endpoint& endpoint, ReplicaGroup members, const Device& tcp, const std::string& fabric,
        std::vector<std::shared_ptr<void>>& abandoned);

  /// Meets the members once in each launch. False if they must make a new Group, because one of
  /// them has had a failure that the others may not know of.
  bool Greet();
  /// For a member whose collective has failed.
  void Spoil() { spoiled_ = true; }
  uint64_t last_launch() const { return greeted_; }

  const std::shared_ptr<gloo::Context>& context() const { return context_; }
  /// By rank, what each member gave as `fabric`.
  const std::vector<std::string>& fabrics() const { return fabrics_; }

 private:
  class Buffer;
  class Pair;
  class Transport;
  class Rendezvous;

  void Close(int rank);
  HostBuffer Hear(int peer, const std::string& topic);

  Endpoint& endpoint_;
  const std::vector<int> members_;
  /// Begins each topic of this group.
  const std::string name_;
  std::vector<std::string> fabrics_;
  /// By rank. Each member proves that a connection is its own by sending the secret that it has
  /// also sent as a message.
  std::vector<uint64_t> our_secrets_, their_secrets_, greetings_;
  /// By rank, the transfers that have been begun in each direction.
  std::vector<std::array<int64_t, 2>> begun_;
  /// None, or one for data towards higher ranks and one for the other way. On a shared connection,
  /// Gloo's thread would spin for as long as ours writes.
  std::vector<std::shared_ptr<gloo::transport::Context>> tcp_;
  /// The pair that was given up while it connected, if any.
  const gloo::transport::Pair* interrupted_ = nullptr;
  std::shared_ptr<gloo::Context> context_;
  /// The transfers of a greeting that was interrupted.
  std::vector<std::shared_ptr<gloo::transport::UnboundBuffer>> unfinished_;
  uint64_t greeted_ = 0;
  bool spoiled_ = false;
};

}  // namespace chorus::mesh
