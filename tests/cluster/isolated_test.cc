// Tests that capture packets and cut links. They run under `isolate`, in a network of their own.

#include <absl/strings/str_join.h>
#include <arpa/inet.h>
#include <linux/if_ether.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "chorus/runtime/core/file.h"
#include "tests/cluster/support.h"

namespace chorus::testing {
namespace {

void RequireIsolation() { REQUIRE(std::getenv("ISOLATED") != nullptr); }

// Gives whether any packet holds `bytes` while `work` runs.
bool Captures(std::span<const std::byte> bytes, const std::function<void()>& work) {
  const int tap = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, htons(ETH_P_ALL));
  REQUIRE(tap >= 0);
  const timeval nap = {.tv_usec = 10'000};
  setsockopt(tap, SOL_SOCKET, SO_RCVTIMEO, &nap, sizeof nap);
  int64_t total = 0;
  bool found = false;
  {
    const std::jthread reader([&](const std::stop_token& stop) {
      std::vector<std::byte> packet(1 << 17);
      for (ssize_t size = 0;
           (size = read(tap, packet.data(), packet.size())) > 0 || !stop.stop_requested();) {
        total += std::max<ssize_t>(size, 0);
        found |= size > 0 && memmem(packet.data(), size, bytes.data(), bytes.size()) != nullptr;
      }
    });
    work();
  }
  close(tap);
  REQUIRE(total > 40'000);
  return found;
}

TEST_CASE("under TLS no array is in clear, unless both sides trust the network", "[.isolated]") {
  RequireIsolation();
  const bool workers_trust = GENERATE(false, true);
  const bool application_trusts = GENERATE(false, true);
  CAPTURE(workers_trust, application_trusts);
  const TemporaryFolder folder;
  const TlsFiles tls = Certify(folder, "all", "all");
  const Workers pool(
      2, {.tls = tls, .compiler = MakeCollectiveCompiler(), .trusted_network = workers_trust});
  Rig rig(On(pool.addresses, {.replicas = 2, .tls = tls, .trusted_network = application_trusts}));
  const bool in_clear = Captures(Floats(2, 1234.5).bytes(), [&] {
    const Handle secret = rig.Put(Floats(2000, 1234.5));
    for (const char* name : {"all-reduce", "reduce-scatter", "all-gather", "all-to-all", "permute"})
      CHECK(rig.Get(rig.Run(rig.Load(Cat(name, " 2000 1")), {secret}), 1).data<float>()[0] >=
            1234.5);
  });
  CHECK(in_clear == (workers_trust && application_trusts));
}

TEST_CASE("a worker serves its own user over IPv6", "[.isolated]") {
  RequireIsolation();
  const auto worker =
      WorkerServer::Start({.listen = "[::1]:0", .compiler = MakeCollectiveCompiler()});
  if (absl::IsUnavailable(worker.status())) {
    WARN(worker.status());
    return;
  }
  Rig rig(On({worker.value()->address(), worker.value()->address()}, {.replicas = 2}));
  RequireSumWorks(rig);
}

constexpr char kSum[] = R"(HloModule sum
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[4] parameter(0)
  ROOT total = f32[4] all-reduce(x), replica_groups={}, to_apply=add
})";

TEST_CASE("four workers in network namespaces train the demo, and recover from cut links",
          "[.isolated]") {
  RequireIsolation();
  const TemporaryFolder folder;
  const TlsFiles tls = Certify(folder, "all", "all");
  const auto shell = [&](const std::string& lines) {
    INFO(lines);
    REQUIRE(
        std::system(Cat("set -e; cd '", folder.path(), "'; export CHORUS_CACHE_DIR=cache; ", lines)
                        .c_str()) == 0);
  };
  const std::string flags = " --tls-certificate all.pem --tls-key all.key --tls-authority all.pem";
  shell("ip link add hub type bridge; ip address add 10.0.0.100/24 dev hub; ip link set hub up");
  std::vector<std::string> addresses;
  for (int n = 1; n <= 4; ++n) {
    shell(Cat("w=w", n, "; ip netns add $w; ip link add $w type veth peer eth0 netns $w;",
              "ip link set $w master hub up; ip -n $w address add 10.0.0.", n, "/24 dev eth0;",
              "ip -n $w link set eth0 up; mkfifo $w; ip netns exec $w chorus worker --listen "
              "0.0.0.0:7400",
              flags, " --trusted-network --silence-limit 3 > $w 2> $w.log & read ready < $w"));
    addresses.push_back(Cat("10.0.0.", n, ":7400"));
  }
  const auto train = [&](const std::string& more) {
    shell(
        "chorus-demo --platform host --replicas 4 --steps 40 --json > losses.json 2> progress.txt" +
        more);
    return nlohmann::json::parse(Unwrap(ReadFile(folder / "losses.json")))
        .at("losses")
        .get<std::vector<double>>();
  };
  const std::vector<double> expected = train("");
  const auto check_training = [&](const std::string& more) {
    const std::vector<double> losses =
        train(Cat(" --workers ", absl::StrJoin(addresses, ","), flags, more));
    REQUIRE(losses.size() == 40);
    for (size_t step = 0; step < losses.size(); ++step)
      CHECK(std::abs(losses[step] - expected[step]) <= 1e-5);
  };
  check_training("");

  Rig rig(
      On(addresses,
         {.replicas = 4, .tls = tls, .trusted_network = true, .silence_limit = absl::Seconds(3)}));
  const ProgramId sum = rig.Load(kSum);
  const Handle ones = rig.Put(Floats(4, 1));
  const Execute execute = {.program = sum, .arguments = {ones}, .reply = ReplyWhen::kDone};
  RequireSumWorks(rig, sum);

  // A cut that is shorter than the limit costs nothing.
  shell("ip link set w2 down");
  const Future<Handles> held = rig.client().Send(execute);
  rig.AwaitStatistics([](const Statistics& now) { return !now.replicas[1].health.ok(); });
  shell("ip link set w2 up");
  CHECK(rig.Get(Unwrap(held.Get()).handles[0], 1) == Floats(4, 4));

  // Between two workers alone, it fails their collective and loses no value.
  shell("ip -n w1 route add blackhole 10.0.0.2; ip -n w2 route add blackhole 10.0.0.1");
  CHECK(absl::IsUnavailable(rig.Call(execute).status()));
  shell("ip -n w1 route del blackhole 10.0.0.2; ip -n w2 route del blackhole 10.0.0.1");
  CHECK(rig.Get(rig.Must(execute).handles[0], 1) == Floats(4, 4));

  // A long one loses the worker, which then rejoins.
  shell("ip link set w3 down");
  REQUIRE_ERROR(rig.Call(execute), kUnavailable, "worker 10.0.0.3:7400 is lost");
  shell("ip link set w3 up");
  rig.AwaitStatistics([](const Statistics& now) { return now.replicas[2].restarts == 1; });
  RequireSumWorks(rig, sum);
  check_training(" --trusted-network");
}

}  // namespace
}  // namespace chorus::testing
