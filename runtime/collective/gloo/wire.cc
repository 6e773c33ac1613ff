#include "chorus/runtime/collective/gloo/wire.h"

#include <absl/cleanup/cleanup.h>
#include <gloo/transport/tcp/context.h>
#include <gloo/transport/tcp/device.h>
#include <gloo/transport/tcp/pair.h>
#include <gloo/transport/tcp/unbound_buffer.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>

#include "chorus/runtime/core/status.h"

namespace chorus::mesh {
namespace {

namespace tcp = gloo::transport::tcp;

// Gloo allows five times this for connecting, and nothing else here consults it.
constexpr std::chrono::milliseconds kTimeout(500);

// Gloo starts its messages with a place in its source.
absl::Status ToStatus(const std::exception& error) {
  std::string_view text = error.what();
  if (const size_t end = text.find("] "); text.starts_with('[') && end != std::string_view::npos)
    text.remove_prefix(end + 2);
  return Unavailable("Gloo: ", text);
}

bool HasAddress(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return false;
  bool found = false;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    found |= entry->ifa_name == interface && entry->ifa_addr != nullptr &&
             (entry->ifa_addr->sa_family == AF_INET || entry->ifa_addr->sa_family == AF_INET6);
  }
  freeifaddrs(first);
  return found;
}

// A base of the pair, so that the context outlives it.
struct OwnContext {
  std::shared_ptr<tcp::Context> context;
};

}  // namespace

// Gloo's thread makes the connection, and after that only hears of it by accident. Gloo orders its
// visits with construction and closing only through the kernel, so the atomics here do that too.
class Wire::Pair final : public OwnContext, public tcp::Pair {
 public:
  explicit Pair(const Device& device)
      : OwnContext{std::static_pointer_cast<tcp::Context>(device->createContext(0, 2))},
        tcp::Pair(context.get(), static_cast<tcp::Device*>(device.get()), 1, kTimeout) {
    taken_over_.store(false);
  }
  ~Pair() override {
    close();
    static_cast<void>(visits_.load());
  }

  void handleEvents(int events) override {
    const absl::Cleanup count = [this] { ++visits_; };
    if (taken_over_) {
      sched_yield();
      return;
    }
    try {
      tcp::Pair::handleEvents(events);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): connecting then times out.
    }
  }

  void Pump() {
    if (blocked()) {
      tcp::Pair::handleEvents(EPOLLOUT);
      Unwatch();
    }
    if (open()) tcp::Pair::handleEvents(EPOLLIN);
    Cork(false);
  }

  /// Gloo announces each transfer with a write of its own. Corked, they share a segment.
  void Cork(bool corked) {
    const int value = corked ? 1 : 0;
    if (std::exchange(corked_, corked) != corked && open())
      setsockopt(fd_, IPPROTO_TCP, TCP_CORK, &value, sizeof value);
  }

  /// Within one machine nothing is congested, and an algorithm that paces only costs time.
  void StopPacingIfLocal() {
    const auto host = [](const tcp::Address& address) {
      const std::string text = address.str();
      return text.substr(0, text.rfind(':'));
    };
    constexpr std::string_view kPlain = "reno";
    if (host(self_) == host(peer_))
      setsockopt(fd_, IPPROTO_TCP, TCP_CONGESTION, kPlain.data(), kPlain.size());
  }

  /// Gloo has its thread watch the socket whenever a write starts or stops being blocked.
  void Unwatch() {
    if (open()) device_->registerDescriptor(fd_, EPOLLONESHOT, this);
  }

  bool open() const { return state_ == CONNECTED; }
  bool blocked() const { return !tx_.empty(); }
  int socket() const { return fd_; }

 private:
  void changeState(state next) noexcept override {
    if (next == CONNECTED) taken_over_ = true;
    tcp::Pair::changeState(next);
  }

  std::atomic<bool> taken_over_ = false;
  std::atomic<unsigned> visits_ = 0;
  bool corked_ = false;
};

class Wire::Transfer final : public tcp::UnboundBuffer {
 public:
  using tcp::UnboundBuffer::UnboundBuffer;

  bool ended() const { return sendCompletions_ + recvCompletions_ > 0; }
};

absl::StatusOr<Device> OpenDevice(const std::string& host, const std::string& interface) {
  // Gloo would leak its list of interfaces.
  if (!interface.empty() && !HasAddress(interface))
    return InvalidArgument("there is no network interface '", interface, "' with an address");
  tcp::attr place;
  place.hostname = host;
  place.iface = interface;
  try {
    return tcp::CreateDevice(place);
  } catch (const std::exception&) {
    if (!interface.empty()) return InvalidArgument("collectives cannot listen on ", interface);
    return InvalidArgument("collectives cannot listen on ", host, "; name a network interface");
  }
}

absl::StatusOr<std::unique_ptr<Wire>> Wire::Listen(const Device& device) {
  try {
    return std::unique_ptr<Wire>(new Wire(device));
  } catch (const std::exception& error) {
    return ToStatus(error);
  }
}

Wire::Wire(const Device& device) : pair_(std::make_unique<Pair>(device)) {}

Wire::~Wire() { pair_.reset(); }

template <class Call>
void Wire::Guarded(const Call& call) {
  if (!status_.ok()) return;
  try {
    call();
    if (pair_->blocked()) pair_->Unwatch();
    if (!pair_->open()) status_ = Unavailable("the connection was closed");
  } catch (const std::exception& error) {
    status_ = ToStatus(error);
  }
}

std::string Wire::address() const {
  const std::vector<char> bytes = pair_->address().bytes();
  return {bytes.begin(), bytes.end()};
}

absl::Status Wire::Connect(const std::string& address) {
  Guarded([&] {
    pair_->tcp::Pair::connect(std::vector<char>(address.begin(), address.end()));
    pair_->Unwatch();
    pair_->StopPacingIfLocal();
  });
  return status_;
}

int64_t Wire::Post(Direction direction, uint64_t slot, DeviceMemory memory) {
  Transfer* const transfer =
      transfers_
          .emplace_back(std::make_unique<Transfer>(pair_->context, memory.address, memory.size))
          .get();
  Guarded([&] {
    pair_->Cork(true);
    direction == kSend ? pair_->send(transfer, slot, 0, memory.size)
                       : pair_->recv(transfer, slot, 0, memory.size);
  });
  return first_transfer_ + std::ssize(transfers_) - 1;
}

bool Wire::Ended(int64_t transfer) const {
  return transfer < first_transfer_ || transfers_[transfer - first_transfer_]->ended();
}

pollfd Wire::interest() const {
  return {pair_->socket(), static_cast<int16_t>(POLLIN | (pair_->blocked() ? POLLOUT : 0)), 0};
}

void Wire::Pump() {
  Guarded([&] { pair_->Pump(); });
  for (; !transfers_.empty() && transfers_.front()->ended(); ++first_transfer_)
    transfers_.pop_front();
}

}  // namespace chorus::mesh
