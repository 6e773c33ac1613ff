#include "tests/actors/simulated_network.h"

#include <list>
#include <set>

#include "chorus/actors/cluster/network.h"
#include "chorus/actors/cluster/worker_session.h"
#include "chorus/actors/support/start.h"
#include "chorus/runtime/core/status.h"

namespace chorus::testing {
namespace {

using cluster::Packet;

struct End final : cluster::Call {
  void Read(std::function<void(absl::StatusOr<Packet>)> done) override { reader = std::move(done); }
  void Write(const Packet& packet, std::function<void()> done) override {
    for (const HostBuffer& part : packet) {
      if (part.borrowed() && part.size() > 0) throw std::logic_error("a write borrows memory");
    }
    if (writer || closed) throw std::logic_error("a write is out of turn");
    sent.push_back(packet);
    writer = std::move(done);
  }
  void Close(const absl::Status& /*cause*/) override {
    if (std::exchange(closed, true)) throw std::logic_error("a call is closed twice");
  }

  std::function<void(absl::StatusOr<Packet>)> reader;
  std::function<void()> writer;
  std::deque<Packet> sent;
  bool closed = false;
  /// Whether it has heard that the connection is gone.
  bool broken = false;
};

struct Connection {
  cluster::Hello hello;
  std::array<std::shared_ptr<End>, 2> ends = {std::make_shared<End>(), std::make_shared<End>()};
  bool accepted = false;
  bool broken = false;
};

class Network final : public SimulatedNetwork {
 public:
  explicit Network(int count) : count_(count) {}

  void Serve(caf::actor_system& system, TaskQueueFactory queues, RuntimeOptions& options) override {
    struct Workers final : Cluster {
      absl::StatusOr<Deployment> Connect(caf::actor_system& system, const RuntimeOptions& options,
                                         ThreadGroup& threads) override {
        return cluster::ConnectWith(dialer, system, options, threads);
      }
      cluster::Dialer dialer;
    };
    const auto workers = std::make_shared<Workers>();
    workers->dialer = [this](const std::string& /*address*/, const cluster::Hello& hello) {
      return connections_.emplace_back(Connection{hello}).ends[0];
    };
    const WorkerOptions own = {
        .compiler = options.compiler,
        .kernels = options.kernels,
        .on_warning = [this](const std::string& warning) { warning_ = warning; }};
    accept_ = [&system, queues, own](const Connection& connection) {
      return cluster::OpenSession(system, queues, own, "", connection.hello, connection.ends[1]);
    };
    options.cluster = workers;
    for (int worker = 0; worker < count_; ++worker)
      options.workers.push_back(Cat("worker:", worker));
  }

  bool Step(std::mt19937& random) override {
    if (!warning_.empty()) throw std::runtime_error(std::exchange(warning_, {}));
    std::vector<std::function<void()>> moves;
    for (Connection& connection : connections_) AddMoves(connection, moves);
    if (!moves.empty()) moves[random() % moves.size()]();
    return !moves.empty();
  }

  int count() const override { return count_; }
  void Break(int worker) override {
    for (Connection& connection : connections_)
      connection.broken |= connection.hello.worker == worker;
  }
  void SetDelayed(int worker, bool delayed) override {
    delayed ? void(delayed_.insert(worker)) : void(delayed_.erase(worker));
  }

 private:
  // Each end hears of a break in its own time, and may get some of what was sent before it.
  void AddMoves(Connection& connection, std::vector<std::function<void()>>& moves) {
    const bool delayed = delayed_.contains(connection.hello.worker);
    if (!connection.accepted && !connection.broken && !delayed) {
      moves.emplace_back([&] {
        connection.accepted = true;
        if (const absl::Status status = accept_(connection); !status.ok())
          warning_ = status.ToString();
      });
    }
    for (const int side : {0, 1}) {
      End& own = *connection.ends[side];
      End& other = *connection.ends[1 - side];
      const bool over = own.closed || own.broken;
      if (!over && !delayed && (connection.broken || other.closed))
        moves.emplace_back([&] { own.broken = true; });
      if (own.writer && (over || own.sent.size() < 3))
        moves.emplace_back([&] { std::exchange(own.writer, nullptr)(); });
      if (own.reader && over) {
        moves.emplace_back([&] { std::exchange(own.reader, nullptr)(Unavailable("it broke")); });
      } else if (own.reader && !other.sent.empty() && !delayed) {
        moves.emplace_back([&] {
          std::exchange(own.reader, nullptr)(std::move(other.sent.front()));
          other.sent.pop_front();
        });
      }
    }
  }

  const int count_;
  std::function<absl::Status(const Connection&)> accept_;
  std::list<Connection> connections_;
  std::set<int> delayed_;
  std::string warning_;
};

}  // namespace

std::unique_ptr<SimulatedNetwork> MakeSimulatedNetwork(int count) {
  return std::make_unique<Network>(count);
}

}  // namespace chorus::testing
