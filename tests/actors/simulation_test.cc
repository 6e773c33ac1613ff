// Random clients, message orders, cancellations and faults, on one thread.

#include <absl/cleanup/cleanup.h>

#include <list>
#include <numeric>
#include <set>

#include "tests/actors/scenario.h"
#include "tests/actors/seeds.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

#ifdef CHORUS_TEST_NETWORK
#include "tests/actors/simulated_network.h"
#endif
#ifdef CHORUS_TEST_STAND_IN
#include "tests/cuda_stand_in/fixture.h"
#endif

namespace chorus::testing {
namespace {

TEST_CASE("every request is answered, with the right value, and no byte remains", "[host]") {
  ForEachSeed([](unsigned seed) { return Scenario(seed, "host", nullptr).Run(); });
}

// One client's run over feeds is stopped in the middle of its stream, and another then uses the
// same feeds, with every order of their requests and of the runtime's own messages. With
// `discard` the same client goes on, and does not wait for its Discards to be answered.
int StopOneRunAndStartAnother(unsigned seed, bool discard,
                              std::unique_ptr<SimulatedNetwork> network = nullptr) {
  std::mt19937 random(seed);
  const auto chance = [&] { return random() % 2 == 0; };
  Simulator simulator(
      random,
      {.kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }}},
       .force_staging = chance(),
       .feed_items = static_cast<int64_t>(3 + random() % 6)},
      std::move(network));
  const auto idle = [&] {
    for (auto steps = chance() ? 0 : random() % 60; steps > 0 && simulator.Step(); --steps) {
    }
  };
  Client second(simulator.runtime());
  const RunOverFeeds echo = {
      .program = Unwrap(second.Call(LoadKernel{"identity", {Quad()}, Quad(), {{0, 0}}})).id,
      .infeed_parameters = {0},
      .outfeed_results = {0}};

  auto first = std::make_unique<Client>(simulator.runtime());
  RunOverFeeds awaited = echo;
  awaited.reply = discard ? ReplyWhen::kDone : ReplyWhen::kAccepted;
  const Future<Handles> stopped = first->Send(awaited);
  const auto count = 1 + random() % 20;
  first->SendToInfeed(0, Enqueue{std::vector(count, Repeat(-1))});
  // With more items than the outfeed holds, the run cannot finish before it is stopped.
  if (count > 9 && chance()) first->SendToInfeed(0, Close());
  idle();
  if (discard) {
    REQUIRE_OK(first->Call(Cancel()));
    REQUIRE_ERROR(stopped.Get(), kCancelled, "cancelled");
    first->SendToInfeed(0, Discard());
    first->SendToOutfeed(0, Discard());
  } else if (chance()) {
    REQUIRE_OK(first->Call(Cancel()));
  } else {
    first.reset();
  }
  idle();

  const std::vector<Literal> items = {Repeat(1), Repeat(2), Repeat(3)};
  Client& next_client = discard ? *first : second;
  const bool run_first = chance();
  if (run_first) REQUIRE_OK(next_client.Call(echo));
  idle();
  REQUIRE_OK(next_client.SendToInfeed(0, Enqueue{items}).Get());
  REQUIRE_OK(next_client.SendToInfeed(0, Close()).Get());
  if (!run_first) REQUIRE_OK(next_client.Call(echo));
  std::vector<Literal> read;
  absl::StatusOr<Items> next;
  while ((next = next_client.SendToOutfeed(0, Dequeue()).Get()).ok())
    read.push_back(next->items.at(0));
  REQUIRE_ERROR(next, kOutOfRange, "has ended");
  REQUIRE(read == items);
  return 5;
}

TEST_CASE("what a stopped run leaves never reaches the next client", "[host]") {
  ForEachSeed([](unsigned seed) { return StopOneRunAndStartAnother(seed, /*discard=*/false); });
}

TEST_CASE("a Discard drops all of a stopped run's items, and none of the next run's", "[host]") {
  ForEachSeed([](unsigned seed) { return StopOneRunAndStartAnother(seed, /*discard=*/true); });
}

TEST_CASE("a seed replays its run", "[host]") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const int first = Scenario(seed, "host", nullptr).Run();
    CHECK(Scenario(seed, "host", nullptr).Run() == first);
  }
}

#ifdef CHORUS_TEST_NETWORK
TEST_CASE("the same holds on workers, whose connections are delayed and broken", "[workers]") {
  const auto run = [](unsigned seed) {
    return Scenario(seed, "host", nullptr, MakeSimulatedNetwork(1 + seed % 3)).Run();
  };
  ForEachSeed(run);
  for (unsigned seed = 0; seed < 10; ++seed) CHECK(run(seed) == run(seed));
}

TEST_CASE("a stopped run's items stay apart from the next run's on a worker too", "[workers]") {
  ForEachSeed([](unsigned seed) {
    return StopOneRunAndStartAnother(seed, seed % 2 == 0, MakeSimulatedNetwork(1));
  });
}

TEST_CASE("reads that time out while a worker is silent lose no item", "[workers]") {
  ForEachSeed([](unsigned seed) {
    std::mt19937 random(seed);
    Simulator simulator(
        random, {.kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }}}},
        MakeSimulatedNetwork(1));
    Client client(simulator.runtime());
    REQUIRE_OK(client.Call(RunOverFeeds{
        .program = Unwrap(client.Call(LoadKernel{"identity", {Quad()}, Quad(), {{0, 0}}})).id,
        .infeed_parameters = {0},
        .outfeed_results = {0}}));
    std::vector<Literal> sent(8);
    for (int32_t i = 0; i < std::ssize(sent); ++i) sent[i] = Repeat(i);
    client.SendToInfeed(0, Enqueue{sent});
    client.SendToInfeed(0, Close());

    std::vector<Literal> read;
    for (bool ended = false; !ended;) {
      std::vector<Future<Items>> reads;
      for (auto count = 1 + random() % 2; count > 0; --count) {
        reads.push_back(
            client.SendToOutfeed(0, Dequeue{.max_items = 1 + static_cast<int>(random() % 2),
                                            .control = {.timeout = absl::Milliseconds(100)}}));
      }
      for (auto steps = random() % 80; steps > 0 && simulator.Step(); --steps) {
      }
      simulator.network()->SetDelayed(0, random() % 2 == 0);
      for (int beat = 0; beat < 3; ++beat) {
        simulator.RunUntilQuiet();
        simulator.AdvanceClock(absl::Milliseconds(200));
      }
      for (const Future<Items>& future : reads) {
        const absl::StatusOr<Items> answer = future.Get();
        if (answer.ok()) read.insert(read.end(), answer->items.begin(), answer->items.end());
        ended |= absl::IsOutOfRange(answer.status());
        if (!answer.ok() && !ended) REQUIRE_ERROR(answer, kDeadlineExceeded, "timeout");
      }
      simulator.network()->SetDelayed(0, false);
    }
    REQUIRE(read == sent);
    return 8;
  });
}
#endif

#ifdef CHORUS_TEST_STAND_IN
TEST_CASE("the same holds on the CUDA stand-in, with driver faults", "[cuda]") {
  ForEachSeed([](unsigned seed) {
    const int devices = seed % 2 == 0 ? 4 : 1;
    const FreshStandIn stand_in({.devices = devices});
    bool ruined = false;
    const auto break_device = [&](std::mt19937& random) {
      if (random() % 3 == 0) {
        ruined = true;
        return stand_in::FailQueuedWork(static_cast<int>(random() % devices));
      }
      stand_in::FailCall("", random() % 2 == 0 ? stand_in::kOutOfMemory : stand_in::kUnknownError,
                         random() % 40);
    };
    const int checked = [&] {
      Scenario scenario(seed, "cuda", break_device);
      // A call that waits for a whole GPU may need another's poller to abort NCCL.
      stand_in::WhileBlocked([&] { return scenario.simulator().PollDevice(); });
      const absl::Cleanup forget = [] { stand_in::WhileBlocked(nullptr); };
      return scenario.Run();
    }();
    stand_in::CancelFailure();
    // Pumped streams leave their context while suspended, and cannot enter a ruined one again.
    for (const std::string& violation : stand_in::TakeViolations()) {
      if (!ruined || !violation.ends_with("no context is current")) FAIL(violation);
    }
    return checked;
  });
}

TEST_CASE("a seed replays its run on the stand-in, call for call", "[cuda]") {
  const auto run = [](unsigned seed) {
    const FreshStandIn stand_in;
    const int checked = Scenario(seed, "cuda", nullptr).Run();
    return std::pair(checked, stand_in::Calls());
  };
  for (unsigned seed = 0; seed < 20; ++seed) CHECK(run(seed) == run(seed));
}

TEST_CASE("a loss that only an infeed's upload meets still ends what waits", "[cuda]") {
  const FreshStandIn stand_in({.devices = 1});
  {
    std::mt19937 random(1);
    Simulator simulator(random, {.platform = "cuda", .feed_items = 1});
    Client client(simulator.runtime());
    const Future<Items> read = client.SendToOutfeed(0, Dequeue());
    const Future<Done> written = client.SendToInfeed(0, Enqueue{{Repeat(1), Repeat(2)}});
    stand_in::FailCall("cuMemcpyAsync", stand_in::kIllegalAddress);
    simulator.RunUntilQuiet();
    REQUIRE((read.ready() && written.ready()));
    CHECK(!read.Get().ok());
    CHECK(!written.Get().ok());
    CHECK(Unwrap(client.Call(GetStatistics())).replicas[0].device_memory.bytes_in_use == 0);
  }
  stand_in::TakeViolations();
}
#endif

}  // namespace
}  // namespace chorus::testing
