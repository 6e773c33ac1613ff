// Who may connect, and what a worker makes of what it is sent.

#include <cstdlib>
#include <future>

#include "chorus/actors/cluster/lanes.h"
#include "chorus/actors/cluster/network.h"
#include "chorus/actors/cluster/protocol.h"
#include "tests/cluster/support.h"
#include "tests/support/paths.h"

namespace chorus::testing {
namespace {

using namespace cluster;  // NOLINT(google-build-using-namespace)

// Makes a certificate that `authority` has signed, or with the same name an authority.
TlsFiles Certify(const TemporaryFolder& folder, const std::string& name,
                 const std::string& authority) {
  const std::string command = Cat(
      "cd '", folder.path(), "' && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256",
      " -noenc -days 1 -subj /CN=", name, " -keyout ", name, ".key -out ", name, ".pem",
      name == authority ? "" : Cat(" -CA ", authority, ".pem -CAkey ", authority, ".key"),
      " 2>/dev/null");
  REQUIRE(std::system(command.c_str()) == 0);
  return {folder / (name + ".pem"), folder / (name + ".key"), folder / (authority + ".pem")};
}

TEST_CASE("with TLS, only a certificate from the worker's authority is let in") {
  const TemporaryFolder folder;
  Certify(folder, "ours", "ours");
  const TlsFiles theirs = Certify(folder, "theirs", "theirs");
  const TlsFiles member = Certify(folder, "application", "ours");
  TlsFiles foreign = Certify(folder, "stranger", "theirs");
  foreign.authority = member.authority;
  Workers pool(2, {.tls = Certify(folder, "worker", "ours"), .compiler = MakeCollectiveCompiler()});
  Rig rig(On(pool.addresses, {.replicas = 2, .tls = member}));

  const auto start = [&](const TlsFiles& tls) {
    return Runtime::Start(On(pool.addresses, {.tls = tls}));
  };
  for (const TlsFiles& refused :
       {TlsFiles(), foreign, TlsFiles{member.certificate, member.key, theirs.authority}}) {
    REQUIRE_ERROR(start(refused), kUnavailable, "TLS");
    // A refusal is nothing to those who are connected.
    RequireSumWorks(rig);
  }
  REQUIRE_ERROR(start({.certificate = member.certificate}), kInvalidArgument, "all three");
  REQUIRE_ERROR(start({member.certificate, foreign.key, member.authority}), kInvalidArgument,
                "stranger.key");
  REQUIRE_ERROR(start({member.certificate, member.key, folder / "absent"}), kInvalidArgument,
                "absent");
  REQUIRE_ERROR(Runtime::Start(On(Workers(1).addresses, {.tls = member})), kUnavailable, "TLS");

  const Handle large =
      rig.Must(Upload{.values = {Floats(3'000'000, 1)}, .reply = ReplyWhen::kDone});
  pool.servers[1].reset();
  rig.AwaitStatistics([](const Statistics& now) { return !now.replicas[1].health.ok(); });
  CHECK(rig.Get(large, 0) == Floats(3'000'000, 1));
}

TEST_CASE("a bad address or option is refused with its cause") {
  REQUIRE_ERROR(WorkerServer::Start({.listen = "0.0.0.0:0"}), kInvalidArgument, "insecure");
  REQUIRE_ERROR(WorkerServer::Start({.interface = "absent0"}), kInvalidArgument, "absent0");
  for (const char* address : {"", "7400", "localhost", ":7400", "::1:7400", "localhost:65536"}) {
    REQUIRE_ERROR(WorkerServer::Start({.listen = address}), kInvalidArgument, "HOST:PORT");
    REQUIRE_ERROR(Runtime::Start(On({address})), kInvalidArgument, "HOST:PORT");
  }
  Workers pool(1, {.interface = "lo"});
  const std::string address = pool.addresses[0];
  REQUIRE_ERROR(WorkerServer::Start({.listen = address}), kUnavailable, "cannot listen");
  REQUIRE_ERROR(Runtime::Start({.workers = {address}}), kInvalidArgument, "MakeCluster");
  REQUIRE_ERROR(Runtime::Start(On({address}, {.platform = "abacus"})), kInvalidArgument,
                "worker " + address + ": there is no platform 'abacus'");
  pool.servers.clear();
  REQUIRE_ERROR(Runtime::Start(On({address})), kUnavailable, address + ": cannot connect");
}

struct ClosureListener final : LinkListener {
  absl::Status OnFrame(Frame /*frame*/) override { return absl::OkStatus(); }
  void OnClosed(const absl::Status& /*cause*/) override { closed.set_value(); }

  std::promise<void> closed;
};

TEST_CASE("a worker refuses another version, and drops a runtime that sends nonsense") {
  std::atomic<int> drops = 0;
  const Workers pool(
      1, {.compiler = MakeCollectiveCompiler(), .on_warning = [&](const std::string& warning) {
            drops += warning.starts_with("dropped an application: ") ? 1 : 0;
          }});
  const auto network = Unwrap(Network::Start({}));
  const Address address = Unwrap(Address::Parse(pool.addresses[0]));
  const std::atomic<bool> never = false;
  Hello hello = {.workers = 1,
                 .replicas = 1,
                 .replicas_on_host = 1,
                 .platform = "host",
                 .limits = {.staging_bytes = 1024, .feed_items = 1, .feed_bytes = 1}};
  REQUIRE_ERROR(
      network->Connect(address, Encode(hello), never, 999), kFailedPrecondition,
      Cat("protocol version ", detail::kProtocolVersion, ", but the application speaks 999"));
  REQUIRE_ERROR(network->Connect(address, "hello", never), kInvalidArgument, "malformed");

  const auto order = [](command::Command command, int replica = 0) {
    return Encode(ToWorker(command::Orders{
        .replica = replica, .orders = {std::make_shared<command::Command>(std::move(command))}}));
  };
  Frame unattached =
      order({.payload = std::make_shared<command::Payload>(command::Payload{Floats(10'000, 1)})});
  unattached.pop_back();
  for (const Frame& frame : {Frame{Bytes({200, 1, 2})}, unattached, Encode(FeedOrder{.feed = {7}}),
                             order({}, 7), Encode(ToWorker(PeerNotice()))}) {
    const Link link = Unwrap(network->Connect(address, Encode(hello), never)).link;
    const auto listener = std::make_shared<ClosureListener>();
    link.Listen(listener);
    link.Send(kCommandLane, frame);
    REQUIRE(listener->closed.get_future().wait_for(std::chrono::seconds(60)) ==
            std::future_status::ready);
  }
  hello.worker = 1;
  REQUIRE_ERROR(network->Connect(address, Encode(hello), never), kInvalidArgument, "no worker 1");
  Rig rig(On(pool.addresses));
  RequireSumWorks(rig);
  CHECK(drops == 5);
}

TEST_CASE("lanes keep their own order, within a window that small frames pass") {
  OutgoingLanes outgoing;
  IncomingLanes incoming;
  int64_t under_way = 0;
  std::vector<int64_t> arrived;
  const auto carry = [&](const PacketHeader& header, const std::vector<HostBuffer>& /*slices*/) {
    under_way += header.bytes;
    REQUIRE(under_way <= OutgoingLanes::kWindowBytes + OutgoingLanes::kPacketBytes);
    if (const auto frame =
            Unwrap(incoming.Absorb(header, [](std::span<std::byte>) { return true; })))
      arrived.push_back(SizeOf(*frame));
  };
  const auto add = [&](int lane, int64_t size) {
    outgoing.Add(lane, {Unwrap(HostBuffer::Allocate(size))}, size, carry);
  };
  add(1, 9'000'000);
  add(1, 1);
  add(2, 8'000'000);
  add(2, 2);
  add(Link::kAfterAll, 3);
  add(0, 4);
  CHECK(arrived == std::vector<int64_t>{4});
  outgoing.OnReceipt(std::exchange(under_way, 0), carry);
  CHECK(outgoing.Recall(8'000'000, carry));
  while (under_way > 0) outgoing.OnReceipt(std::exchange(under_way, 0), carry);
  CHECK(arrived == std::vector<int64_t>{4, 2, 9'000'000, 1, 3});
  CHECK(!outgoing.Recall(1, carry));
  for (const PacketHeader& bad :
       {PacketHeader{PacketHeader::kMore, 5, 1}, PacketHeader{PacketHeader::kFirst, 6, 9, {8}},
        PacketHeader{PacketHeader::kFirst, 7, 1, {-1}}}) {
    REQUIRE_ERROR(incoming.Absorb(bad, [](std::span<std::byte>) { return true; }), kInvalidArgument,
                  "malformed");
  }
}

}  // namespace
}  // namespace chorus::testing
