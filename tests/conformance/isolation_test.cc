// Trouble stays where it is: stuck replicas, floods, waits for memory and stopped runs.

#include <string>

#include "chorus/runtime/device/mpsc_queue.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

// Keeps `replica` busy until the rig's gate opens.
void Stall(Rig& rig, int replica) {
  const Handle value = rig.Must(Upload{.values = {Repeat(0)}, .reply = ReplyWhen::kDone});
  rig.Must(Execute{.program = rig.LoadGated(Quad()), .arguments = {value}, .replicas = {replica}});
  rig.gate().AwaitArrivals(1);
}

// A rig whose "note" kernel records the order that its executions run in.
struct NotingRig {
  Future<Handles> Note(Client& client, char letter, int priority = 0,
                       std::vector<int> replicas = {0}) {
    const ProgramId note = rig.Must(LoadKernel{.name = "note", .config = {letter}}).id;
    const Future<Handles> done = client.Send(Execute{.program = note,
                                                     .reply = ReplyWhen::kDone,
                                                     .control = {.priority = priority},
                                                     .replicas = std::move(replicas)});
    rig.Must(GetStatistics());  // Answered after the device has taken the execution.
    return sent.emplace_back(done);
  }

  std::string Finish() {
    rig.gate().Open();
    for (const Future<Handles>& future : sent) REQUIRE_OK(future.Get());
    std::string order;
    notes.Drain([&](char letter) { order += letter; });
    return order;
  }

  MpscQueue<char> notes;
  Rig rig{{.kernels = {{"note", [this](const KernelCall& call) {
                          notes.Push(char{call.config[0]});
                          return absl::OkStatus();
                        }}}}};
  std::vector<Future<Handles>> sent;
};

TEST_CASE("a replica that is stuck behind 300 requests holds up no work on the others") {
  Rig rig({.replicas = 4, .max_unfinished_requests = 400});
  const ProgramId copy = rig.Load("copy");
  const Handle value = rig.Must(Upload{{Repeat(0), Repeat(1), Repeat(2), Repeat(3)}});
  Stall(rig, 0);
  const std::vector<int> where = GENERATE(std::vector{0}, std::vector<int>{});
  std::vector<Future<Handles>> queued;
  queued.reserve(300);
  for (int i = 0; i < 300; ++i)
    queued.push_back(
        rig.client().Send(Execute{.program = copy, .arguments = {value}, .replicas = where}));

  Client other(rig.runtime());
  const Execute step = {
      .program = rig.LoadIdentity(Quad()),
      .arguments = {Unwrap(other.Call(Upload{.values = {Repeat(7)}, .replica = 1}))},
      .replicas = {1},
      .donations = {Donation::kUpdate}};
  int completed = 0;
  for (int batch = 0; batch < 100; ++batch) {
    std::vector<Future<Handles>> steps;
    steps.reserve(100);
    for (int i = 0; i < 100; ++i) steps.push_back(other.Send(step));
    if (!other.Call(Await{step.arguments}).ok()) break;
    for (const Future<Handles>& answer : steps) completed += answer.Get().ok() ? 1 : 0;
  }
  CHECK(completed == 10'000);
  const Handles sum = Unwrap(
      other.Call(Execute{.program = rig.Load("sum"), .arguments = {value}, .replicas = {3, 1}}));
  CHECK(Unwrap(other.Call(Download{sum.handles[0], 3})) == Repeat(4));
  CHECK(!queued.back().ready());

  rig.gate().Open();
  CHECK(rig.Get(Unwrap(queued.back().Get()).handles[0]) == Repeat(0));
}

TEST_CASE("a collective that waits for a stuck replica leaves the others free") {
  Rig rig({.replicas = 2});
  const Handle value = rig.Put(Repeat(1));
  const ProgramId copy = rig.Load("copy");
  Stall(rig, 0);
  const Handle sum = rig.Run(rig.Load("sum"), {value});
  Client other(rig.runtime());
  REQUIRE_OK(other.Call(
      Execute{.program = copy, .arguments = {value}, .reply = ReplyWhen::kDone, .replicas = {1}}));
  REQUIRE_ERROR(rig.Call(Await{{sum}, {absl::Milliseconds(1)}}), kDeadlineExceeded,
                "sum is waiting for replica 0");
  rig.gate().Open();
  CHECK(rig.Get(sum, 1) == Repeat(2));
}

TEST_CASE("a collective does not block the execution that its peer's argument is copied from") {
  Rig rig({.replicas = 2});
  const ProgramId copy = rig.Load("copy");
  const Handle value = rig.Must(Upload{.values = {Repeat(4)}, .replica = 0});
  Stall(rig, 0);
  const Handle made =
      rig.Must(Execute{.program = copy, .arguments = {value}, .replicas = {0}}).handles[0];
  const Handle argument =
      rig.Must(JoinByReplica{{value, rig.Must(CopyValue{.source = made, .replicas = {1}})}});
  Client urgent(rig.runtime());
  const Handles sum = Unwrap(urgent.Call(
      Execute{.program = rig.Load("sum"), .arguments = {argument}, .control = {.priority = 1}}));
  rig.gate().Open();
  CHECK(rig.Get(sum.handles[0]) == Repeat(8));
}

TEST_CASE("a high-priority execution waits for at most the one that is running") {
  NotingRig noting;
  Client bulk(noting.rig.runtime());
  Client urgent(noting.rig.runtime());
  Stall(noting.rig, 0);
  for (int i = 0; i < 20; ++i) noting.Note(bulk, 'b');
  noting.Note(urgent, 'U', 1);
  // A priority never passes its own sender's earlier executions.
  noting.Note(bulk, 'B', 2);
  CHECK(noting.Finish() == "U" + std::string(20, 'b') + "B");
}

TEST_CASE("clients take turns on a device, but executions that name no replicas keep one order") {
  NotingRig noting;
  Client a(noting.rig.runtime());
  Client b(noting.rig.runtime());
  Stall(noting.rig, 0);
  const bool placed = GENERATE(true, false);
  const std::vector<int> replicas = placed ? std::vector{0} : std::vector<int>();
  for (int i = 0; i < 6; ++i) noting.Note(a, 'a', 0, replicas);
  for (int i = 0; i < 3; ++i) noting.Note(b, 'b', placed ? 0 : 1, replicas);
  CHECK(noting.Finish() == (placed ? "abababaaa" : "aaaaaabbb"));
}

TEST_CASE("a client that floods is paced and refused alone, and only where it floods") {
  Rig rig({.replicas = 2, .pace_after_requests = 2, .max_unfinished_requests = 4});
  const Execute on_first = {
      .program = rig.Load("copy"), .arguments = {rig.Put(Repeat(1))}, .replicas = {0}};
  rig.Must(Await{on_first.arguments});
  Stall(rig, 0);
  for (int i = 0; i < 3; ++i) rig.client().Send(on_first);
  REQUIRE_ERROR(rig.Call(on_first), kResourceExhausted, "on replica 0");
  Execute on_second = on_first;
  on_second.replicas = {1};
  REQUIRE_OK(rig.Call(on_second));
  Client other(rig.runtime());
  REQUIRE_OK(other.Call(on_first));
}

TEST_CASE("a request that waits for memory holds up only what depends on it") {
  Rig rig({.replicas = 2, .memory_limit = 1000, .reclaim_timeout = absl::InfiniteDuration()});
  const Shape large = Block(800).shape();
  const ProgramId identity = rig.LoadIdentity(Quad());
  const Handle small = rig.Put(Repeat(1));
  const Handle spare = rig.Put(Repeat(2));
  const ProgramId grow =
      rig.Must(LoadKernel{.name = "identity", .parameters = {Quad()}, .result = large}).id;
  const Handle hog = rig.Must(Upload{.values = {Block(800)}, .replica = 0});
  rig.Must(Release{
      rig.Must(Execute{.program = rig.LoadGated(large), .arguments = {hog}, .replicas = {0}})
          .handles});
  const Future<Handles> waiting =
      rig.client().Send(Execute{.program = grow, .arguments = {small}, .replicas = {0}});
  const Future<Done> dependent = rig.client().Send(Release{{small}});

  Client other(rig.runtime());
  CHECK(Unwrap(other.Call(Download{small})) == Repeat(1));
  CHECK(Unwrap(other.Call(GetStatistics())).unfinished_requests >= 2);
  REQUIRE_OK(other.Call(Upload{{Repeat(3)}}));
  // So do its own client's requests, where they have nothing to do with it.
  rig.Must(Execute{.program = identity,
                   .arguments = {spare},
                   .keep_arguments = true,
                   .reply = ReplyWhen::kDone,
                   .replicas = {1}});
  rig.Must(Release{{spare}});
  CHECK((!waiting.ready() && !dependent.ready()));

  rig.gate().Open();
  REQUIRE_OK(waiting.Get());
  REQUIRE_OK(dependent.Get());
}

TEST_CASE("work that is stopped behind a stalled feed leaves at once") {
  Rig rig;
  const ProgramId relay = rig.Load("relay");
  const Handle stalled = rig.Run(relay, {});
  Client other(rig.runtime());
  for (int round = 0; round < 10; ++round) {
    std::vector<Future<Handles>> answers;
    answers.reserve(100);
    for (int i = 0; i < 100; ++i)
      answers.push_back(other.Send(Execute{.program = relay, .reply = ReplyWhen::kDone}));
    REQUIRE_OK(other.Call(Cancel()));
    CHECK(std::ranges::all_of(
        answers, [](const auto& answer) { return absl::IsCancelled(answer.Get().status()); }));
  }
  const Statistics statistics = rig.Must(GetStatistics());
  CHECK((statistics.unfinished_requests == 1 && statistics.replicas[0].queued_jobs == 1));
  CHECK(rig.Memory().bytes_in_use == 16);
  rig.In(Enqueue{{Repeat(1)}});
  CHECK(rig.Get(stalled) == Repeat(1));
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Repeat(1)});
}

TEST_CASE("the ends that an outfeed holds have a limit") {
  Rig rig;
  for (int i = 0; i < 4095; ++i) rig.Out(Close());
  REQUIRE_OK(rig.Out(Close()).Get());
  REQUIRE_ERROR(rig.Out(Close()).Get(), kResourceExhausted, "4096 ends of streams");
  REQUIRE_ERROR(rig.Out(Dequeue()).Get(), kOutOfRange, "has ended");
  REQUIRE_OK(rig.Out(Close()).Get());
}

// Runs one stream through the feeds for `client`, and gives what comes out.
std::vector<Literal> Echo(Client& client, const RunOverFeeds& run, std::vector<Literal> items) {
  REQUIRE_OK(client.Call(run));
  client.SendToInfeed(0, Enqueue{std::move(items)});
  client.SendToInfeed(0, Close());
  std::vector<Literal> read;
  absl::StatusOr<Items> next;
  while ((next = client.SendToOutfeed(0, Dequeue()).Get()).ok()) read.push_back(next->items.at(0));
  REQUIRE_ERROR(next, kOutOfRange, "has ended");
  return read;
}

TEST_CASE("what a stopped run leaves in its feeds reaches no other client") {
  Rig rig({.feed_items = 8});
  const RunOverFeeds run = {
      .program = rig.LoadIdentity(Quad()), .infeed_parameters = {0}, .outfeed_results = {0}};
  const std::string ending =
      GENERATE("is destroyed", "cancels", "cancels, with a producer of its own");
  const std::vector<Literal> items = {Repeat(1), Repeat(2), Repeat(3)};
  for (int round = 0; round < 10; ++round) {
    auto owner = std::make_unique<Client>(rig.runtime());
    Client producer(rig.runtime());
    REQUIRE_OK(owner->Call(run));
    Client& source = ending.ends_with("own") ? producer : *owner;
    REQUIRE_OK(source.SendToInfeed(0, Enqueue{std::vector(12, Repeat(-1))}).Get());
    source.SendToInfeed(0, Enqueue{std::vector(400, Repeat(-1))});
    ending == "is destroyed" ? owner.reset() : static_cast<void>(Unwrap(owner->Call(Cancel())));
    CHECK(Echo(rig.client(), run, items) == items);
  }
  rig.AwaitNothingInUse();
}

TEST_CASE("the owner of a stopped run goes on where it stopped") {
  Rig rig({.feed_items = 2});
  const Future<Handles> first = rig.StartEcho(Quad());
  REQUIRE_OK(rig.In(Enqueue{{Repeat(1), Repeat(2), Repeat(3), Repeat(4), Repeat(5)}}).Get());
  rig.Must(Cancel());
  REQUIRE_ERROR(first.Get(), kCancelled, "cancelled");
  CHECK(Unwrap(rig.Out(Dequeue{.max_items = 9}).Get()).items.at(0) == Repeat(1));
  REQUIRE_OK(rig.Out(Discard()).Get());
  const RunOverFeeds run = {
      .program = rig.LoadIdentity(Quad()), .infeed_parameters = {0}, .outfeed_results = {0}};
  CHECK(Echo(rig.client(), run, {Repeat(6)}) == std::vector{Repeat(4), Repeat(5), Repeat(6)});
}

TEST_CASE("a cancelled run's end does not outlive a Discard") {
  Rig rig;
  const RunOverFeeds run = {
      .program = rig.LoadIdentity(Quad()), .infeed_parameters = {0}, .outfeed_results = {0}};
  for (int round = 0; round < 100; ++round) {
    RunOverFeeds awaited = run;
    awaited.reply = ReplyWhen::kDone;
    const Future<Handles> stopped = rig.client().Send(awaited);
    rig.Must(Cancel());
    REQUIRE_ERROR(stopped.Get(), kCancelled, "cancelled");
    rig.In(Discard());
    rig.Out(Discard());
    REQUIRE(Echo(rig.client(), run, {Repeat(round)}) == std::vector{Repeat(round)});
  }
}

TEST_CASE("a producer that cannot finish its stream fails the run that reads it") {
  Rig rig({.feed_items = 1});
  const bool throws = GENERATE(true, false);
  try {
    Client producer(rig.runtime());
    REQUIRE_OK(producer.SendToInfeed(0, Enqueue{{Repeat(1)}}).Get());
    if (throws) throw std::logic_error("scripted");
    producer.SendToInfeed(0, Enqueue{{Repeat(2)}});
    producer.SendToInfeed(0, Close());
  } catch (const std::logic_error&) {
    REQUIRE(throws);
  }
  REQUIRE_ERROR(rig.StartEcho(Quad()).Get(), kAborted,
                throws ? "producer crashed" : "were waiting for room");
}

TEST_CASE("items wait for the memory that earlier ones hold") {
  // There is room for the run's own slot, and for one item.
  const Shape shape = Shape::Of<uint8_t>({1024});
  Rig rig({.memory_limit = 2 * 1024 + 100, .force_staging = true});
  const std::vector<Literal> items = {Pattern(shape, 1), Pattern(shape, 2), Pattern(shape, 3),
                                      Pattern(shape, 4)};
  const RunOverFeeds run = {
      .program = rig.LoadIdentity(shape), .infeed_parameters = {0}, .outfeed_results = {0}};
  for (int round = 0; round < 20; ++round) REQUIRE(Echo(rig.client(), run, items) == items);
  CHECK(rig.Memory().peak_bytes == 2 * 1024);
}

TEST_CASE("a placed run that waits for an item lets other clients use its device") {
  const int priority = GENERATE(0, 1);
  Rig rig({.replicas = 2});
  Client other(rig.runtime());
  const ProgramId copy = rig.Load("copy");
  // Its parameters trade places, so it gives each item one step late.
  const ProgramId delay =
      rig.Must(LoadKernel{
                   "identity", {Quad(), Quad()}, Shape::Tuple({Quad(), Quad()}), {{0, 1}, {1, 0}}})
          .id;
  const Handle last = rig.Must(RunOverFeeds{.program = delay,
                                            .arguments = {rig.Put(Repeat(-1))},
                                            .infeed_parameters = {1},
                                            .outfeed_results = {1},
                                            .max_steps = 5,
                                            .keep_arguments = true,
                                            .control = {.priority = priority},
                                            .replicas = {0}})
                          .handles.at(0);
  const Future<Literal> after = rig.client().Send(Download{last});
  for (int32_t i = 0; i < 5; ++i) {
    const ProgramId program = i % 2 == 0 ? copy : rig.Load("sum");
    const Results results =
        Unwrap(other.Call(Invoke{.program = program, .arguments = {Repeat(i)}, .fetch = {0}}));
    CHECK(results.values[0] == Repeat(program == copy ? i : 2 * i));
    CHECK_FALSE(after.ready());
    rig.In(Enqueue{{Repeat(i)}});
    CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Repeat(i - 1)});
  }
  CHECK(Unwrap(after.Get()) == Repeat(4));
}

TEST_CASE(
    "beside a placed run that is idle, a request still waits for memory that will come back") {
  Rig rig({.memory_limit = 3000});
  Client other(rig.runtime());
  REQUIRE_OK(other.Call(RunOverFeeds{.program = rig.LoadIdentity(Quad()),
                                     .infeed_parameters = {0},
                                     .outfeed_results = {0},
                                     .replicas = {0}}));
  const Literal block = Block(2000);
  rig.Must(Release{{rig.Run(rig.LoadGated(block.shape()), {rig.Put(block)})}});
  rig.gate().AwaitArrivals(1);
  const Future<Handle> second = rig.client().Send(Upload{{block}});
  rig.Must(GetStatistics());
  rig.gate().Open();
  REQUIRE_OK(second.Get());
}

}  // namespace
}  // namespace chorus::testing
