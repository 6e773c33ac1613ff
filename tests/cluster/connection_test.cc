// Who may connect.

#include <unistd.h>

#include <filesystem>

#include "tests/cluster/support.h"
#include "tests/cluster/worker_process.h"

namespace chorus::testing {
namespace {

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

TEST_CASE("a worker's certificate is renewed under load, one file at a time") {
  const TemporaryFolder folder;
  const TlsFiles old_member = Certify(folder, "old", "old");
  const TlsFiles new_member = Certify(folder, "new", "new");
  const TlsFiles own = Certify(folder, "worker", "old");
  const TlsFiles renewed = Certify(folder, "renewed", "new");
  const Workers pool(2, {.tls = own, .compiler = MakeCollectiveCompiler()});
  Rig busy(On(pool.addresses, {.replicas = 2, .tls = old_member}));
  const Handle running = StartEndlessSum(busy);
  const auto serves = [&](const std::string& authority) {
    const TlsFiles tls = {old_member.certificate, old_member.key, authority};
    return Runtime::Start(On(pool.addresses, {.replicas = 2, .tls = tls})).ok();
  };
  const auto replace = [](const std::string& from, const std::string& to) {
    std::filesystem::copy_file(from, to, std::filesystem::copy_options::overwrite_existing);
  };

  std::filesystem::remove(own.certificate);
  CHECK(serves(old_member.authority));
  replace(renewed.certificate, own.certificate);
  CHECK(serves(old_member.authority));
  replace(renewed.key, own.key);
  CHECK(serves(new_member.authority));
  CHECK(!serves(old_member.authority));
  RequireStillRunning(busy, running);
}

TEST_CASE("without TLS a worker serves only its own user, unless it is insecure") {
  if (geteuid() != 0) {
    WARN("only root can start a worker as another user");
    return;
  }
  const std::string listen = GENERATE("127.0.0.1:0", "127.3.2.1:0", "localhost:0");
  const WorkerProcess guarded(listen, {"TEST_USER=65534"});
  REQUIRE_ERROR(Runtime::Start(On({guarded.address()})), kPermissionDenied, "only the user");
  const WorkerProcess open(listen, {"TEST_USER=65534", "TEST_INSECURE=1"});
  const WorkerProcess own(listen);
  Rig rig(On({open.address(), own.address()}, {.replicas = 2}));
  RequireSumWorks(rig);
}

TEST_CASE("a bad address or option is refused with its cause") {
  REQUIRE_ERROR(WorkerServer::Start({.listen = "0.0.0.0:0"}), kInvalidArgument, "insecure");
  REQUIRE_ERROR(WorkerServer::Start({.interface = "absent0"}), kInvalidArgument, "absent0");
  REQUIRE_ERROR(WorkerServer::Start({.silence_limit = {}}), kInvalidArgument, "silence limit");
  for (const char* address : {"", "7400", "localhost", ":7400", "::1:7400", "localhost:65536"}) {
    REQUIRE_ERROR(WorkerServer::Start({.listen = address}), kInvalidArgument, "HOST:PORT");
    REQUIRE_ERROR(Runtime::Start(On({address})), kInvalidArgument, "HOST:PORT");
  }
  Workers pool(1, {.interface = "lo", .silence_limit = absl::InfiniteDuration()});
  const std::string address = pool.addresses[0];
  REQUIRE_ERROR(WorkerServer::Start({.listen = address}), kUnavailable, "cannot listen");
  REQUIRE_ERROR(Runtime::Start({.workers = {address}}), kInvalidArgument, "MakeCluster");
  REQUIRE_ERROR(Runtime::Start(On({address}, {.platform = "abacus"})), kInvalidArgument,
                "worker " + address + ": there is no platform 'abacus'");
  pool.servers.clear();
  REQUIRE_ERROR(Runtime::Start(On({address})), kUnavailable, address + ": cannot connect");
}

}  // namespace
}  // namespace chorus::testing
