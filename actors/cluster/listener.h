#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <thread>

namespace chorus::cluster {

struct Address {
  /// InvalidArgument unless `text` is HOST:PORT, with an IPv6 address in brackets.
  static absl::StatusOr<Address> Parse(const std::string& text);
  std::string ToString() const;

  std::string host;
  uint16_t port = 0;
};

/// A worker's listening socket. gRPC's own stops for good if file descriptors once run out.
class Listener {
 public:
  /// InvalidArgument if `loopback_only` and the address is another. Blocks to resolve it. A
  /// connection ends once its peer has taken nothing for `silence_ms`, which also keeps gRPC from
  /// sending a ping.
  static absl::StatusOr<std::unique_ptr<Listener>> Open(const Address& where, bool loopback_only,
                                                        int silence_ms);
  ~Listener();

  /// Passes each new connection to `take`, on a thread of its own.
  absl::Status Start(std::function<void(int listening, int connected)> take);
  /// With a numeric host, and the port that was picked.
  const Address& address() const { return address_; }

 private:
  int socket_ = -1;
  Address address_;
  std::thread thread_;
};

}  // namespace chorus::cluster
