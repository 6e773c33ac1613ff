#include "chorus/runtime/collective/gloo/group.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <gloo/alltoall.h>
#include <gloo/rendezvous/context.h>

#include <cstring>
#include <deque>
#include <future>
#include <random>

#include "chorus/runtime/device/wait.h"

namespace chorus::mesh {
namespace {

namespace transport = gloo::transport;
using std::chrono::milliseconds;

// A transfer is short enough that one which does not end shows a broken connection.
constexpr size_t kTransferBytes = 4 << 20;
constexpr milliseconds kForever = std::chrono::hours(24 * 365);

[[noreturn]] void Unused() { throw std::logic_error("no collective uses this part of Gloo"); }

}  // namespace

class Group::Buffer final : public transport::UnboundBuffer {
 public:
  Buffer(Group& group, void* memory, size_t size) : UnboundBuffer(memory, size), group_(group) {}

  // Only closing a connection makes Gloo let go of memory. A greeting's memory is the group's own,
  // and its connection stays open, since the peer may still be reading an earlier launch's data.
  ~Buffer() override {
    for (const std::deque<Transfer>& transfers : pending_) {
      for (const Transfer& transfer : transfers) {
        if (transfer.tcp == nullptr) continue;
        if (group_.greeted_ == group_.endpoint_.launch()) group_.Close(transfer.rank);
        group_.unfinished_.push_back(transfer.tcp);
      }
    }
  }

  void send(int rank, uint64_t slot, size_t offset, size_t count) override {
    Begin(kSend, rank, slot, offset, count);
  }
  void recv(int rank, uint64_t slot, size_t offset, size_t count) override {
    Begin(kReceive, rank, slot, offset, count);
  }
  bool waitSend(int* /*rank*/, milliseconds /*timeout*/) override { return Finish(kSend); }
  bool waitRecv(int* /*rank*/, milliseconds /*timeout*/) override { return Finish(kReceive); }
  void recv(std::vector<int>, uint64_t, size_t, size_t) override { Unused(); }
  void abortWaitSend() override { Unused(); }
  void abortWaitRecv() override { Unused(); }

 private:
  enum Direction : uint8_t { kSend, kReceive };
  struct Transfer {
    int rank = 0;
    int64_t number = 0;
    std::span<std::byte> bytes;
    /// Whether it ends a call of send() or recv().
    bool last = false;
    /// It has one of these: Gloo's own buffer, or the topic of the peer's message.
    std::shared_ptr<UnboundBuffer> tcp;
    std::string topic;
  };

  void Begin(Direction direction, int rank, uint64_t slot, size_t offset, size_t count) {
    Endpoint& endpoint = group_.endpoint_;
    const int peer = group_.members_[rank];
    std::span rest(static_cast<std::byte*>(ptr) + offset, std::min(count, size - offset));
    do {
      const std::span bytes = rest.first(std::min(rest.size(), kTransferBytes));
      rest = rest.subspan(bytes.size());
      Transfer& transfer = pending_[direction].emplace_back(
          Transfer{rank, ++endpoint.transfers(peer), bytes, rest.empty()});
      if (!group_.tcp_.empty()) {
        const auto& tcp = group_.tcp_[(direction == kSend) == (rank < group_.tcp_[0]->rank)];
        transfer.tcp = tcp->createUnboundBuffer(bytes.data(), bytes.size());
        direction == kSend ? transfer.tcp->send(rank, slot) : transfer.tcp->recv(rank, slot);
        continue;
      }
      // The receiver's empty message ends the send, which keeps a sender from running ahead.
      const std::string topic = Cat(group_.name_, slot, "/", group_.begun_[rank][direction]++, "/");
      transfer.topic = Cat(topic, peer, direction == kSend ? " ready" : " data");
      endpoint.Send(peer, Cat(topic, endpoint.replica, direction == kSend ? " data" : " ready"),
                    bytes.first(direction == kSend ? bytes.size() : 0));
    } while (!rest.empty());
  }

  bool Finish(Direction direction) {
    for (bool last = false; !last; pending_[direction].pop_front()) {
      const Transfer& transfer = pending_[direction].front();
      group_.endpoint_.Await(group_.members_[transfer.rank], transfer.number, transfer.tcp, [&] {
        if (Attempt(direction, transfer)) return true;
        if (!group_.endpoint_.HasAny(group_.name_ + "offer")) return false;
        throw std::runtime_error("a member has lost its connection");
      });
      last = transfer.last;
    }
    return true;
  }

  bool Attempt(Direction direction, const Transfer& transfer) {
    if (const auto& tcp = transfer.tcp)
      return direction == kSend ? tcp->waitSend(kForever) : tcp->waitRecv(kForever);
    const std::optional<HostBuffer> message = group_.endpoint_.Take(transfer.topic);
    if (!message || direction == kSend) return message.has_value();
    if (message->bytes().size() != transfer.bytes.size()) throw std::length_error("wrong size");
    std::copy_n(message->data(), message->size(), transfer.bytes.data());
    return true;
  }

  Group& group_;
  std::array<std::deque<Transfer>, 2> pending_;
};

class Group::Pair final : public transport::Pair, transport::Address {
 public:
  Pair(Group& group, int rank) : group_(group), rank_(rank) {
    for (const auto& tcp : group.tcp_)
      std::ranges::copy(tcp->createPair(rank)->address().bytes(), back_inserter(address_));
  }

  const transport::Address& address() const override { return *this; }
  std::vector<char> bytes() const override { return address_; }

  void connect(const std::vector<char>& address) override {
    if (group_.tcp_.empty()) return;
    const auto middle = address.begin() + std::ssize(address) / 2;
    Connect(*group_.tcp_[0]->getPair(rank_), {address.begin(), middle});
    Connect(*group_.tcp_[1]->getPair(rank_), {middle, address.end()});
  }

  std::string str() const override { return group_.name_; }
  void close() override { Unused(); }
  void setSync(bool, bool) override { Unused(); }
  std::unique_ptr<transport::Buffer> createSendBuffer(int, void*, size_t) override { Unused(); }
  std::unique_ptr<transport::Buffer> createRecvBuffer(int, void*, size_t) override { Unused(); }
  void send(transport::UnboundBuffer*, uint64_t, size_t, size_t) override { Unused(); }
  void recv(transport::UnboundBuffer*, uint64_t, size_t, size_t) override { Unused(); }

 private:
  // Gloo blocks until it has connected, or until another thread closes the pair. That resets the
  // connection, which aborts a peer that has yet to take it up, so one that is nearly made is let
  // be.
  void Connect(transport::Pair& tcp, const std::vector<char>& address) {
    std::atomic<bool> ended = false;
    std::future<void> outcome = std::async(std::launch::async, [&] {
      const absl::Cleanup tell = [&] {
        ended = true;
        Wake(&ended);
      };
      tcp.connect(address);
    });
    const Endpoint& endpoint = group_.endpoint_;
    const auto has_ended = [&] { return ended.load(); };
    if (WaitUntil(&ended, endpoint.cancellation(), has_ended, endpoint.options.silence_limit) ||
        WaitUntil(&ended, has_ended, absl::FromChrono(Peers::kPollInterval))) {
      return outcome.get();
    }
    tcp.close();
    group_.interrupted_ = &tcp;
    ThrowIfError(endpoint.cancellation().status());
    throw std::runtime_error(
        Cat("no connection to replica ", group_.members_[rank_], " came about"));
  }

  Group& group_;
  const int rank_;
  std::vector<char> address_;
};

class Group::Transport final : public transport::Context {
 public:
  Transport(Group& group, int rank, int size) : Context(rank, size), group_(group), peers_(size) {}

  std::unique_ptr<transport::Pair>& getPair(int peer) override { return peers_.at(peer); }
  std::unique_ptr<transport::Pair>& createPair(int peer) override {
    return peers_.at(peer) = std::make_unique<Group::Pair>(group_, peer);
  }
  std::unique_ptr<transport::UnboundBuffer> createUnboundBuffer(void* at, size_t bytes) override {
    return std::make_unique<Group::Buffer>(group_, at, bytes);
  }

 private:
  Group& group_;
  std::vector<std::unique_ptr<transport::Pair>> peers_;
};

// What Gloo's rendezvous needs: a store, which is the members' mailboxes, and the transport.
class Group::Rendezvous final : public gloo::rendezvous::Store, public transport::Device {
 public:
  explicit Rendezvous(Group& group) : group_(group) {}

  void set(const std::string& key, const std::vector<char>& value) override {
    for (const int member : group_.members_) {
      if (member != group_.endpoint_.replica)
        group_.endpoint_.Send(member, Cat(group_.name_, "store/", key), as_bytes(std::span(value)));
    }
  }
  std::vector<char> get(const std::string& key) override {
    const HostBuffer value = group_.Hear(group_.endpoint_.replica, Cat("store/", key));
    const auto* const first = reinterpret_cast<const char*>(value.data());
    return {first, first + value.size()};
  }
  using Store::wait;
  void wait(const std::vector<std::string>& /*keys*/) override {}

  std::shared_ptr<transport::Context> createContext(int rank, int size) override {
    return std::make_shared<Transport>(group_, rank, size);
  }
  std::string str() const override { return group_.name_; }
  const std::string& getPCIBusID() const override { Unused(); }

 private:
  Group& group_;
};

Group::Group(Endpoint& endpoint, ReplicaGroup members, const Device& tcp, const std::string& fabric,
             std::vector<std::shared_ptr<void>>& abandoned)
    : endpoint_(endpoint),
      members_(members.begin(), members.end()),
      name_(Cat(absl::StrJoin(members, ","), "/")),
      greetings_(members.size()),
      begun_(members.size()) {
  const int size = static_cast<int>(members.size());
  const int rank = static_cast<int>(std::ranges::find(members, endpoint.replica) - members.begin());
  // An offer is a secret, whose lowest bit says whether its sender has TCP, and then its fabric.
  std::random_device random;
  for (const int member : members) {
    our_secrets_.push_back((uint64_t{random()} << 32 | random()) << 1 | (tcp != nullptr ? 1 : 0));
    const std::string offer =
        std::string(reinterpret_cast<char*>(&our_secrets_.back()), 8) + fabric;
    endpoint.Send(member, Cat(name_, "offer/", endpoint.replica), as_bytes(std::span(offer)));
    endpoint.transfers(member) = 0;
  }
  for (const int member : members) {
    const HostBuffer bytes = Hear(member, Cat("offer/", member));
    const std::string_view offer(reinterpret_cast<char*>(bytes.data()), bytes.size());
    fabrics_.emplace_back(offer.substr(8));
    std::memcpy(&their_secrets_.emplace_back(), offer.data(), 8);
  }
  const bool direct =
      std::ranges::all_of(their_secrets_, [](uint64_t secret) { return secret % 2 == 1; });
  while (direct && tcp_.size() < 2) {
    tcp_.push_back(tcp->createContext(rank, size));
    tcp_.back()->setTimeout(kForever);
  }
  // Destroying a pair ends its connection gently. Gloo may still call back into an interrupted one.
  absl::Cleanup abandon = [&] {
    for (const auto& context : tcp_) {
      for (int peer = 0; peer < size; ++peer) {
        auto& pair = context->getPair(peer);
        if (pair != nullptr && pair.get() == interrupted_) {
          abandoned.push_back(context);
        } else {
          pair.reset();
        }
      }
    }
  };
  const auto rendezvous = std::make_shared<Rendezvous>(*this);
  Device device = rendezvous;
  const auto context = std::make_shared<gloo::rendezvous::Context>(rank, size);
  context->connectFullMesh(*rendezvous, device);
  std::move(abandon).Cancel();
  context_ = context;
}

void Group::Close(int rank) {
  for (const auto& tcp : tcp_) tcp->getPair(rank)->close();
}

HostBuffer Group::Hear(int peer, const std::string& topic) {
  std::optional<HostBuffer> bytes;
  endpoint_.Await(peer, 0, nullptr,
                  [&] { return (bytes = endpoint_.Take(name_ + topic)).has_value(); });
  return *std::move(bytes);
}

bool Group::Greet() try {
  if (spoiled_ || greeted_ == endpoint_.launch()) return !spoiled_;
  spoiled_ = true;
  gloo::AlltoallOptions options(context_);
  options.setInput(our_secrets_.data(), our_secrets_.size());
  options.setOutput(greetings_.data(), greetings_.size());
  options.setTag(static_cast<uint32_t>(endpoint_.launch()));
  // On new connections, a second round shows that the first was also received by the right member.
  for (int rounds = greeted_ == 0 ? 2 : 1; rounds > 0; --rounds) {
    gloo::alltoall(options);
    if (greetings_ != their_secrets_) return false;
  }
  greeted_ = endpoint_.launch();
  spoiled_ = false;
  return true;
} catch (const std::runtime_error&) {
  return false;
}

}  // namespace chorus::mesh
