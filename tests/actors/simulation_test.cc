// Random clients, message orders, cancellations and faults, on one thread.
//
// CHORUS_SEEDS says how many seeds to run, and CHORUS_FIRST_SEED where to start.

#include <absl/cleanup/cleanup.h>

#include <cstdlib>
#include <list>
#include <numeric>
#include <set>

#include "tests/actors/simulator.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

#ifdef CHORUS_TEST_STAND_IN
#include "tests/cuda_stand_in/fixture.h"
#endif

namespace chorus::testing {
namespace {

// Every value is s32[4] with one number throughout, so the model keeps that for each replica.
using Numbers = std::vector<int32_t>;

Literal Repeat(int32_t number) {
  return Literal::Vector<int32_t>({number, number, number, number});
}

class Scenario {
 public:
  /// `break_device` injects one of the platform's own faults.
  Scenario(unsigned seed, const std::string& platform,
           std::function<void(std::mt19937&)> break_device)
      : random_(seed),
        replicas_(1 + Below(3)),
        break_device_(std::move(break_device)),
        simulator_(random_,
                   {.platform = platform,
                    .replicas = replicas_,
                    .compiler = MakeScriptedCompiler(),
                    .kernels = {{"identity", [](const KernelCall&) { return absl::OkStatus(); }},
                                {"throws",
                                 [](const KernelCall&) -> absl::Status {
                                   throw std::runtime_error("scripted");
                                 }}},
                    .memory = Below(4) == 0 ? MemoryKind::kUnified : MemoryKind::kDevice,
                    .memory_limit = Below(2) == 0 ? 2200 : 0,
                    .reclaim_timeout = absl::Milliseconds(20),
                    .staging_bytes = 1024,
                    .force_staging = Below(2) == 0,
                    .feed_items = 1 + Below(4),
                    .pace_after_requests = 4 + Below(20),
                    .max_unfinished_requests = 8 + Below(40)}),
        overseer_(simulator_.runtime()) {
    for (const char* text :
         {"copy", "fill", "pair", "sum", "sum-fails", "sum-skips", "endless", "relay"}) {
      programs_[text] = Unwrap(overseer_.Call(LoadProgram{text})).id;
    }
    programs_["echo"] =
        Unwrap(overseer_.Call(LoadKernel{"identity", {Quad()}, Quad(), {{0, 0}}})).id;
    programs_["throws"] =
        Unwrap(overseer_.Call(LoadKernel{
                   .name = "throws", .parameters = {Quad()}, .result = Quad(), .brief = true}))
            .id;
    for (auto& client : clients_) client = std::make_unique<Client>(simulator_.runtime());
  }

  Simulator& simulator() { return simulator_; }

  /// Gives how many successful answers were checked against the model.
  int Run() {
    for (int action = 0; action < 150; ++action) {
      Act(Below(static_cast<int>(clients_.size())));
      for (int steps = Below(Below(8) == 0 ? 100 : 12); steps > 0 && simulator_.Step(); --steps) {
      }
      CheckAnswers();
    }
    Below(4) == 0 ? EndByShutdown() : EndByCancellation();
    return values_checked_;
  }

 private:
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }

  Control RandomControl() {
    return {Below(5) == 0 ? absl::Milliseconds(1 + Below(30)) : absl::InfiniteDuration(),
            {static_cast<uint64_t>(Below(6))}};
  }
  ReplyWhen RandomReplyWhen() { return Below(4) == 0 ? ReplyWhen::kDone : ReplyWhen::kAccepted; }

  // Any client may use any handle, also one that another has just released.
  std::pair<Handle, Numbers> RandomValue() {
    return values_.empty() ? std::pair(Handle(), Numbers(replicas_))
                           : values_[Below(values_.size())];
  }

  template <class T, class Check>
  void Expect(Future<T> future, Check on_success) {
    pending_.emplace_back([this, future, on_success] {
      if (!future.ready()) return false;
      const absl::StatusOr<T> answer = future.Get();
      if (answer.ok()) on_success(*answer);
      // This is what a request gets if it is dropped in place of being answered.
      if (!answer.ok() && !may_drop_answers_)
        REQUIRE(answer.status().message() != "the runtime has shut down");
      return true;
    });
  }
  template <class T>
  void Expect(Future<T> future) {
    Expect(std::move(future), [](const T&) {});
  }

  void CheckAnswers() {
    pending_.remove_if([](const std::function<bool()>& check) { return check(); });
    if (values_.size() > 12) values_.erase(values_.begin());
  }

  void Act(int who) {
    Client& client = *clients_[who];
    const int replica = Below(replicas_);
    const int choice = Below(100);
    if (choice < 18) return UploadOne(client);
    if (choice < 42) return ExecuteOne(client);
    if (choice < 60) return DownloadOne(client, replica);
    if (choice < 65) return Expect(client.Send(Release{{RandomValue().first}}));
    if (choice < 68) return Expect(client.Send(Await{{RandomValue().first}, RandomControl()}));
    if (choice < 84) return UseFeeds(client, replica);
    if (choice < 92) return Expect(client.Send(Cancel{RandomControl().ticket}));
    if (choice < 97) return simulator_.AdvanceClock(absl::Milliseconds(Below(20)));
    if (choice < 98)
      return Below(2) == 0 && break_device_ ? break_device_(random_)
                                            : Expect(client.Send(ResetDevice{replica}));
    // A dead client's futures are dropped, so they are no longer watched.
    simulator_.RunUntilQuiet();
    CheckAnswers();
    clients_[who] = std::make_unique<Client>(simulator_.runtime());
    simulator_.RunUntilQuiet();
    may_drop_answers_ = true;
    CheckAnswers();
    may_drop_answers_ = false;
  }

  void UploadOne(Client& client) {
    Numbers numbers;
    Upload upload = {.reply = RandomReplyWhen(), .control = RandomControl()};
    for (int replica = 0; replica < replicas_; ++replica)
      upload.values.push_back(Repeat(numbers.emplace_back(Below(1000))));
    Expect(client.Send(upload),
           [this, numbers](Handle handle) { values_.emplace_back(handle, numbers); });
  }

  void ExecuteOne(Client& client) {
    const std::vector<std::string> names = {"copy", "copy",      "copy",      "fill",   "fill",
                                            "pair", "pair",      "sum",       "sum",    "sum",
                                            "echo", "sum-fails", "sum-skips", "throws", "endless"};
    const std::string& name = names[Below(names.size())];
    const auto [first, numbers] = RandomValue();
    Execute execute = {.program = programs_[name],
                       .arguments = {first},
                       .keep_arguments = Below(3) == 0,
                       .reply = RandomReplyWhen(),
                       .control = RandomControl()};
    std::vector<Numbers> expected = {numbers};
    if (name == "fill" || name == "pair") expected = {Numbers(replicas_, 0x07070707)};
    if (name.starts_with("sum"))
      expected = {Numbers(replicas_, static_cast<int32_t>(std::accumulate(
                                         numbers.begin(), numbers.end(), int64_t{0})))};
    if (name == "pair") {
      const auto [second, others] = RandomValue();
      execute.arguments.push_back(second);
      expected.push_back(others);
    }
    // No download of these may succeed. A replica that skips a sum leaves its result unwritten.
    const bool doomed =
        name == "throws" || name == "endless" || (name == "sum-fails" && replicas_ > 1);
    if (doomed) expected = {Numbers(replicas_, -1)};
    if (name == "sum-skips" && replicas_ > 1) expected.clear();
    if (name == "endless") execute.control.timeout = absl::Milliseconds(5);
    Expect(client.Send(execute), [this, expected](const Handles& results) {
      for (size_t i = 0; i < expected.size(); ++i)
        values_.emplace_back(results.handles.at(i), expected[i]);
    });
  }

  void DownloadOne(Client& client, int replica) {
    const auto [handle, numbers] = RandomValue();
    Expect(client.Send(Download{.handle = handle, .replica = replica, .control = RandomControl()}),
           [this, number = numbers[replica]](const Literal& value) {
             REQUIRE(value == Repeat(number));
             ++values_checked_;
           });
  }

  void UseFeeds(Client& client, int replica) {
    const int choice = Below(16);
    const Control soon = {absl::Milliseconds(1 + Below(20)), RandomControl().ticket};
    if (choice < 6) {
      Enqueue enqueue = {.control = RandomControl()};
      for (int count = 1 + Below(3); count > 0; --count) {
        unread_.emplace(replica, ++last_item_);
        enqueue.items.push_back(Below(20) == 0 ? Literal::Scalar(0.0) : Repeat(last_item_));
      }
      Expect(client.SendToInfeed(replica, enqueue));
    } else if (choice < 11) {
      Expect(client.SendToOutfeed(replica,
                                  Dequeue{.max_items = 1 + Below(3), .control = RandomControl()}),
             [this, replica](const Items& read) {
               for (const Literal& item : read.items) {
                 const int32_t number = item.data<int32_t>()[0];
                 REQUIRE(item == Repeat(number));
                 REQUIRE(unread_.erase({replica, number}) == 1);
                 ++values_checked_;
               }
             });
    } else if (choice < 13) {
      Expect(client.Send(RunOverFeeds{.program = programs_["echo"],
                                      .infeed_parameters = {0},
                                      .outfeed_results = {0},
                                      .reply = RandomReplyWhen(),
                                      .control = soon}));
    } else if (choice < 14) {
      Expect(client.Send(
          Execute{.program = programs_["relay"], .reply = RandomReplyWhen(), .control = soon}));
    } else {
      Expect(choice < 15 ? client.SendToInfeed(replica, Close{RandomControl()})
                         : client.SendToOutfeed(replica, Discard()));
    }
  }

  void EndByCancellation() {
    for (const auto& client : clients_) Expect(client->Send(Cancel()));
    simulator_.RunUntilQuiet();
    CheckAnswers();
    REQUIRE(pending_.empty());
    for (auto& client : clients_) client.reset();
    simulator_.RunUntilQuiet();
    for (int replica = 0; replica < replicas_; ++replica) {
      overseer_.SendToInfeed(replica, Discard());
      overseer_.SendToOutfeed(replica, Discard());
    }
    simulator_.RunUntilQuiet();
    const Statistics statistics = Unwrap(overseer_.Call(GetStatistics()));
    REQUIRE(statistics.handles == 0);
    REQUIRE(statistics.unfinished_requests == 0);
    for (const ReplicaStatistics& replica : statistics.replicas) {
      REQUIRE(replica.device_memory.bytes_in_use + replica.unified_memory.bytes_in_use +
                  replica.pinned_memory.bytes_in_use ==
              0);
      REQUIRE(replica.queued_jobs == 0);
    }
  }

  void EndByShutdown() {
    may_drop_answers_ = true;
    const Future<Done> stopped = overseer_.Send(Shutdown{absl::Milliseconds(Below(2) * 10)});
    simulator_.RunUntilQuiet();
    simulator_.AdvanceClock(absl::Milliseconds(10));
    REQUIRE_OK(stopped.Get());
    simulator_.RunUntilQuiet();
    CheckAnswers();
    REQUIRE(pending_.empty());
  }

  std::mt19937 random_;
  const int replicas_;
  const std::function<void(std::mt19937&)> break_device_;
  Simulator simulator_;
  Client overseer_;
  std::array<std::unique_ptr<Client>, 3> clients_;
  std::map<std::string, ProgramId> programs_;
  std::vector<std::pair<Handle, Numbers>> values_;
  std::set<std::pair<int, int32_t>> unread_;
  std::list<std::function<bool()>> pending_;
  int32_t last_item_ = 0;
  int values_checked_ = 0;
  bool may_drop_answers_ = false;
};

void ForEachSeed(const std::function<int(unsigned)>& run) {
  const auto setting = [](const char* name, unsigned otherwise) {
    const char* text = std::getenv(name);
    return text != nullptr ? static_cast<unsigned>(std::atoi(text)) : otherwise;
  };
  const unsigned first = setting("CHORUS_FIRST_SEED", 0);
  const unsigned count = setting("CHORUS_SEEDS", 500);
  int64_t values_checked = 0;
  for (unsigned seed = first; seed < first + count; ++seed) {
    INFO("replay with CHORUS_FIRST_SEED=" << seed << " CHORUS_SEEDS=1");
    values_checked += run(seed);
  }
  // Faults must leave enough successes for the runs to mean something.
  if (count >= 50) CHECK(values_checked > 4 * int64_t{count});
}

TEST_CASE("every request is answered, with the right value, and no byte remains", "[host]") {
  ForEachSeed([](unsigned seed) { return Scenario(seed, "host", nullptr).Run(); });
}

TEST_CASE("a seed replays its run", "[host]") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    const int first = Scenario(seed, "host", nullptr).Run();
    CHECK(Scenario(seed, "host", nullptr).Run() == first);
  }
}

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
