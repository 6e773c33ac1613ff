#pragma once

#include <absl/status/status.h>

#include <functional>
#include <memory>

#include "chorus/actors/cluster/frame.h"

namespace caf {
class actor;
class actor_system;
class actor_system_config;
}  // namespace caf

namespace chorus::cluster {

/// What arrives on a link. Called on the network's thread, so it must not block.
class LinkListener {
 public:
  virtual ~LinkListener() = default;

  /// An error closes the link.
  virtual absl::Status OnFrame(Frame frame) = 0;
  /// The frame that was sent with `key` has been dropped, or had already gone.
  virtual void OnRecalled(uint64_t /*key*/) {}
  /// The last call, which always comes. The frames that were still to be sent have been dropped.
  virtual void OnClosed(const absl::Status& cause) = 0;
};

/// One end of the conversation between a runtime and a worker: an actor that trades packets with
/// its counterpart. Copies refer to the same one. Safe on any thread, also once it has closed.
class Link {
 public:
  /// A lane whose frames wait until no other lane has any.
  static constexpr int kAfterAll = -1;

  Link() = default;

  /// Nothing that arrives is passed on before this.
  void Listen(std::shared_ptr<LinkListener> listener) const;
  /// Frames of one lane arrive in order. So do small frames of lanes that have no large one.
  void Send(int lane, Frame frame, uint64_t key = 0) const;
  /// Drops what is left of the frame that was sent with `key`, and then tells the listener.
  void Recall(uint64_t key) const;
  /// The other end closes too.
  void Close(absl::Status cause) const;

 private:
  friend class Network;
  class Actor;
  struct Reference;

  static void Configure(caf::actor_system_config& config);
  static Link Spawn(caf::actor_system& system);
  /// Closes the system's links, now and from now on. Called on the network's thread.
  static void CloseAll();

  caf::actor actor() const;
  void Pair(const caf::actor& counterpart) const;
  void Run(std::function<void(Actor&)> task) const;

  std::shared_ptr<const Reference> reference_;
};

}  // namespace chorus::cluster
