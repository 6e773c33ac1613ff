#include "chorus/actors/cluster/listener.h"

#include <absl/strings/numbers.h>
#include <absl/time/clock.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/thread.h"

namespace chorus::cluster {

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

absl::StatusOr<std::unique_ptr<Listener>> Listener::Open(const Address& where, bool loopback_only,
                                                         int silence_ms) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(where.host.c_str(), Cat(where.port).c_str(), &hints, &found))
    return Unavailable("cannot resolve ", where.host, ": ", gai_strerror(error));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  char host[NI_MAXHOST] = {};
  getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  if (loopback_only && !Cat(host).starts_with("127.") && Cat(host) != "::1") {
    return InvalidArgument("anyone who can reach ", where.ToString(),
                           " could run programs here; give a TLS certificate, key and authority, "
                           "or say that the worker is insecure");
  }
  auto listener = std::make_unique<Listener>();
  const int own = listener->socket_ = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  if (own < 0 || setsockopt(own, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      setsockopt(own, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0 ||
      setsockopt(own, IPPROTO_TCP, TCP_USER_TIMEOUT, &silence_ms, sizeof silence_ms) != 0 ||
      bind(own, found->ai_addr, found->ai_addrlen) != 0 || listen(own, SOMAXCONN) != 0 ||
      getsockname(own, found->ai_addr, &found->ai_addrlen) != 0) {
    return Unavailable("cannot listen on ", where.ToString(), ": ",
                       std::generic_category().message(errno));
  }
  // Both families keep the port in the same place.
  listener->address_ = {host, ntohs(reinterpret_cast<sockaddr_in*>(found->ai_addr)->sin_port)};
  return listener;
}

Listener::~Listener() {
  shutdown(socket_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
  close(socket_);
}

absl::Status Listener::Start(std::function<void(int, int)> take) {
  CHORUS_ASSIGN_OR_RETURN(
      thread_, StartThread("listener", [own = socket_, take = std::move(take)] {
        int open = 0;
        for (socklen_t size = sizeof open;
             getsockopt(own, SOL_SOCKET, SO_ACCEPTCONN, &open, &size) == 0 && open != 0;) {
          const int connected = accept4(own, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
          if (connected >= 0) take(own, connected);
          if (connected < 0 && errno != EINVAL) absl::SleepFor(absl::Milliseconds(50));
        }
      }));
  return absl::OkStatus();
}

}  // namespace chorus::cluster
