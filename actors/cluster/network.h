#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "chorus/actors/cluster/address.h"
#include "chorus/actors/cluster/link.h"
#include "chorus/actors/options.h"
#include "chorus/messages/wire.h"

namespace chorus::cluster {

/// An actor system of its own with CAF's networking, so that the application's needs no set-up.
/// It notices a peer that has died at once, and one that is frozen or cut off within 2.25 s.
class Network {
 public:
  /// Takes or refuses a runtime that has said `hello`, by calling `answer` with its welcome on any
  /// thread, but before the network is destroyed. Must not block. A link that is refused is closed.
  using Host = std::function<void(std::string hello, Link link,
                                  std::function<void(const absl::StatusOr<std::string>&)> answer)>;

  struct Accepted {
    Link link;
    std::string welcome;
  };

  static absl::StatusOr<std::unique_ptr<Network>> Start(const TlsFiles& tls);
  /// Closes every link, and blocks until their listeners have heard.
  ~Network();

  /// Listens on a resolved address, and gives the port. Called at most once.
  absl::StatusOr<uint16_t> Serve(const Address& address, Host host);
  /// Blocks until the worker has answered `hello`, or is lost, or `stop` is set.
  absl::StatusOr<Accepted> Connect(const Address& address, const std::string& hello,
                                   const std::atomic<bool>& stop,
                                   int version = detail::kProtocolVersion);

 private:
  struct State;

  explicit Network(std::unique_ptr<State> state);

  const std::unique_ptr<State> state_;
};

}  // namespace chorus::cluster
