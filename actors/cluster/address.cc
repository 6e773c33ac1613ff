#include "chorus/actors/cluster/address.h"

#include <absl/strings/numbers.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <system_error>

#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

using Candidates = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Candidates> LookUp(const Address& address) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), Cat(address.port).c_str(), &hints, &found)) {
    return Unavailable("cannot resolve ", address.host, ": ", gai_strerror(error));
  }
  return Candidates(found, freeaddrinfo);
}

std::string NumericHost(const addrinfo& candidate) {
  char host[NI_MAXHOST] = {};
  getnameinfo(candidate.ai_addr, candidate.ai_addrlen, host, sizeof host, nullptr, 0,
              NI_NUMERICHOST);
  return host;
}

// Gives 0 or an errno.
int TryConnect(const addrinfo& candidate) {
  const int probe = socket(candidate.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const timeval limit = {.tv_sec = 1};
  setsockopt(probe, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  const int error = connect(probe, candidate.ai_addr, candidate.ai_addrlen) == 0 ? 0 : errno;
  close(probe);
  return error == EINPROGRESS ? ETIMEDOUT : error;
}

}  // namespace

absl::StatusOr<Address> Address::Parse(const std::string& text) {
  const size_t colon = text.rfind(':');
  std::string host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  uint32_t port = 0;
  if (colon == std::string::npos || host.empty() ||
      (!bracketed && host.find(':') != std::string::npos) ||
      !absl::SimpleAtoi(text.substr(colon + 1), &port) || port > UINT16_MAX) {
    return InvalidArgument("'", text, "' is not HOST:PORT, such as 127.0.0.1:7400 or [::1]:7400");
  }
  return Address{std::move(host), static_cast<uint16_t>(port)};
}

std::string Address::ToString() const {
  return host.find(':') == std::string::npos ? Cat(host, ":", port) : Cat("[", host, "]:", port);
}

absl::StatusOr<Address> Address::Resolve() const {
  CHORUS_ASSIGN_OR_RETURN(const Candidates found, LookUp(*this));
  return Address{NumericHost(*found), port};
}

bool Address::loopback() const { return host.starts_with("127.") || host == "::1"; }

absl::StatusOr<Address> Address::Reach() const {
  CHORUS_ASSIGN_OR_RETURN(const Candidates found, LookUp(*this));
  int error = 0;
  for (const addrinfo* candidate = found.get(); candidate; candidate = candidate->ai_next) {
    error = TryConnect(*candidate);
    if (error == 0) return Address{NumericHost(*candidate), port};
  }
  return Unavailable("cannot connect: ", std::generic_category().message(error));
}

}  // namespace chorus::cluster
