#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

namespace chorus::cluster {

struct Address {
  /// InvalidArgument unless `text` is HOST:PORT, with an IPv6 address in brackets.
  static absl::StatusOr<Address> Parse(const std::string& text);

  std::string ToString() const;
  /// The host as a number, so that what is checked is also what is used. Blocks.
  absl::StatusOr<Address> Resolve() const;
  /// These two are for a resolved address.
  bool loopback() const;
  bool wildcard() const { return host == "0.0.0.0" || host == "::"; }

  /// Resolves to an address that accepts a connection within a second, or says why none does.
  /// CAF would wait for minutes, and gives no reason.
  absl::StatusOr<Address> Reach() const;

  std::string host;
  uint16_t port = 0;
};

}  // namespace chorus::cluster
