// Feeds that clients open, and the pipelines that runs make of them.

#include <algorithm>
#include <atomic>

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

std::vector<Literal> Count(int32_t items) {
  std::vector<Literal> counted(items);
  for (int32_t i = 0; i < items; ++i) counted[i] = Repeat(i);
  return counted;
}

RunOverFeeds Stage(ProgramId program, FeedId input, FeedId output, std::vector<int> replicas,
                   Control control = {}) {
  return {.program = program,
          .infeed_parameters = {0},
          .outfeed_results = {0},
          .reply = ReplyWhen::kDone,
          .control = control,
          .replicas = std::move(replicas),
          .input = input,
          .output = output};
}

// The items up to the end of the stream, and how it ended.
std::pair<std::vector<Literal>, absl::Status> ReadAll(Rig& rig, FeedId feed) {
  std::vector<Literal> items;
  absl::StatusOr<Items> next;
  while ((next = rig.Call(ReadFeed{feed, 3})).ok())
    items.insert(items.end(), next->items.begin(), next->items.end());
  return {items, absl::IsOutOfRange(next.status()) ? absl::OkStatus() : next.status()};
}

// Three stages on three replicas, with feeds of two items.
struct Chain {
  Chain(Rig& rig, const std::array<ProgramId, 3>& programs) {
    for (FeedId& feed : feeds) feed = rig.Must(OpenFeed{.max_items = 2});
    for (int i = 0; i < 3; ++i) {
      tickets[i] = Ticket::New();
      runs.push_back(rig.client().Send(
          Stage(programs[i], feeds[i], feeds[i + 1], {i}, {.ticket = tickets[i]})));
    }
  }

  std::array<FeedId, 4> feeds;
  std::array<Ticket, 3> tickets;
  std::vector<Future<Handles>> runs;
};

TEST_CASE("an opened feed is a bounded queue between clients") {
  Rig rig;
  const FeedId feed = rig.Must(OpenFeed{.max_items = 2, .tag = "queue"});
  std::array<int32_t, 4> own = {5, 5, 5, 5};
  rig.Must(WriteFeed{feed, {Literal(Quad(), HostBuffer::Borrow(own.data(), 16))}});
  own = {};
  REQUIRE_ERROR(rig.Call(WriteFeed{feed, Count(3), {.timeout = absl::Milliseconds(1)}}),
                kDeadlineExceeded, "after 1 of 3");
  const Future<Done> waiting = rig.client().Send(WriteFeed{feed, {Repeat(9)}});
  rig.Must(CloseFeed{feed});
  CHECK_FALSE(waiting.ready());
  REQUIRE_ERROR(rig.Call(WriteFeed{feed, Count(1)}), kFailedPrecondition, "feed 'queue' has ended");
  CHECK(ReadAll(rig, feed) ==
        std::pair(std::vector{Repeat(5), Repeat(0), Repeat(9)}, absl::OkStatus()));
  REQUIRE_OK(waiting.Get());
  rig.Must(ReleaseFeed{feed});
  REQUIRE_ERROR(rig.Call(ReadFeed{feed}), kInvalidArgument, "was released");
  REQUIRE_ERROR(rig.Call(ReadFeed{FeedId()}), kNotFound, "feed 0");
  CHECK(rig.Must(GetStatistics()).feeds == 0);
}

TEST_CASE("items and the end of their stream pass through a pipeline, in order") {
  Rig rig({.replicas = 3});
  const Chain chain(rig, {rig.Load("copy"), rig.LoadIdentity(Quad()), rig.Load("copy")});
  const Future<Done> written = rig.client().Send(WriteFeed{chain.feeds[0], Count(50)});
  rig.Must(CloseFeed{chain.feeds[0]});
  // The feeds in between are the runs' alone from here on.
  for (const int inner : {1, 2}) rig.Must(ReleaseFeed{chain.feeds[inner]});
  CHECK(ReadAll(rig, chain.feeds[3]) == std::pair(Count(50), absl::OkStatus()));
  REQUIRE_OK(written.Get());
  for (int i = 0; i < 3; ++i) CHECK(Unwrap(chain.runs[i].Get()).replicas == std::vector{i});
  rig.AwaitNothingInUse();
}

TEST_CASE("a pipeline that nobody reads holds its producer back, and leaves its devices free") {
  Rig rig({.replicas = 3});
  const Shape shape = Shape::Of<uint8_t>({100'000});
  const ProgramId identity = rig.LoadIdentity(shape);
  const Chain chain(rig, {identity, identity, identity});
  const std::vector<Literal> items(40, Pattern(shape));
  const Future<Done> written = rig.client().Send(WriteFeed{chain.feeds[0], items});
  rig.Must(CloseFeed{chain.feeds[0]});
  // Two items wait behind each stage, and no step is under way.
  rig.AwaitStatistics(
      [](const Statistics& now) { return now.handles == 6 && now.unfinished_requests == 4; });
  CHECK_FALSE(written.ready());
  CHECK(rig.Get(rig.Run(rig.Load("copy"), {rig.Put(Repeat(3))}), 1) == Repeat(3));
  CHECK(ReadAll(rig, chain.feeds[3]) == std::pair(items, absl::OkStatus()));
  // That is a full feed, two steps, and the copies that are on their way in and out.
  for (int replica = 0; replica < 3; ++replica)
    CHECK(rig.Memory(replica).peak_bytes < 7 * shape.device_bytes());
}

TEST_CASE("the failure of any stage reaches both ends, after the items that came before it") {
  const int broken = GENERATE(0, 1, 2);
  const auto calls = std::make_shared<std::atomic<int>>(0);
  Rig rig({.replicas = 3, .kernels = {{"breaks", [calls](const KernelCall&) {
                                         return ++*calls == 6 ? DataLoss("the sixth item")
                                                              : absl::OkStatus();
                                       }}}});
  std::array<ProgramId, 3> programs;
  programs.fill(rig.Load("copy"));
  programs[broken] = rig.Must(LoadKernel{"breaks", {Quad()}, Quad(), {{0, 0}}}).id;
  const Chain chain(rig, programs);
  const Future<Done> written = rig.client().Send(WriteFeed{chain.feeds[0], Count(100)});
  const auto [items, end] = ReadAll(rig, chain.feeds[3]);
  CHECK(items == Count(5));
  REQUIRE_ERROR(end, kDataLoss, "the sixth item");
  REQUIRE_ERROR(written.Get(), kDataLoss, "the sixth item");
  for (const Future<Handles>& run : chain.runs)
    REQUIRE_ERROR(run.Get(), kDataLoss, "the run of breaks");
  rig.AwaitNothingInUse();
}

TEST_CASE("the cancellation of any stage, or the loss of its device, reaches both ends") {
  const int stopped = GENERATE(0, 1, 2);
  const bool reset = GENERATE(false, true);
  Rig rig({.replicas = 3});
  std::array<ProgramId, 3> programs;
  programs.fill(rig.Load("copy"));
  programs[stopped] = rig.LoadGated(Quad());
  const Chain chain(rig, programs);
  const Future<Done> written = rig.client().Send(WriteFeed{chain.feeds[0], Count(100)});
  rig.gate().AwaitArrivals(1);
  reset ? rig.Must(ResetDevice{stopped}) : rig.Must(Cancel{chain.tickets[stopped]});
  const absl::StatusCode code =
      reset ? absl::StatusCode::kUnavailable : absl::StatusCode::kCancelled;
  const auto [items, end] = ReadAll(rig, chain.feeds[3]);
  CHECK((items.empty() && end.code() == code && written.Get().status().code() == code));
  for (const Future<Handles>& run : chain.runs) CHECK(run.Get().status().code() == code);
  rig.AwaitNothingInUse();
}

TEST_CASE("giving up either end of a pipeline stops all of it") {
  const int end = GENERATE(0, 3);
  Rig rig({.replicas = 3});
  const ProgramId copy = rig.Load("copy");
  const Chain chain(rig, {copy, copy, copy});
  rig.Must(WriteFeed{chain.feeds[0], Count(2)});
  rig.Must(ReleaseFeed{chain.feeds[end]});
  for (const Future<Handles>& run : chain.runs)
    REQUIRE_ERROR(run.Get(), kCancelled, "was released");
  if (end == 0) CHECK(ReadAll(rig, chain.feeds[3]).first == Count(2));
  if (end == 3)
    REQUIRE_ERROR(rig.Call(WriteFeed{chain.feeds[0], Count(1)}), kCancelled, "was released");
  rig.AwaitNothingInUse();
}

TEST_CASE("several runs draw from one feed, with results in order or as they come") {
  const bool ordered = GENERATE(true, false);
  Rig rig({.replicas = 2});
  const FeedId input = rig.Must(OpenFeed());
  const FeedId output = rig.Must(OpenFeed{.max_items = 16, .ordered = ordered});
  rig.client().Send(Stage(rig.LoadGated(Quad()), input, output, {0}));
  rig.Must(WriteFeed{input, {Repeat(0)}});
  rig.gate().AwaitArrivals(1);
  rig.client().Send(Stage(rig.Load("copy"), input, output, {1}));
  rig.AwaitStatistics([](const Statistics& now) { return now.unfinished_requests == 3; });
  rig.Must(WriteFeed{input, {Repeat(1)}});
  rig.Must(CloseFeed{input});

  // The second run ends, while the first item is still at the gate.
  rig.AwaitStatistics([](const Statistics& now) { return now.unfinished_requests == 2; });
  const Future<Items> first = rig.client().Send(ReadFeed{output});
  if (!ordered) CHECK(Unwrap(first.Get()).items == std::vector{Repeat(1)});
  rig.gate().Open();
  if (ordered) CHECK(Unwrap(first.Get()).items == std::vector{Repeat(0)});
  CHECK(ReadAll(rig, output) == std::pair(std::vector{Repeat(ordered ? 1 : 0)}, absl::OkStatus()));
}

TEST_CASE("runs that ask for the least busy replica spread out, and lose no item between them") {
  Rig rig({.replicas = 3});
  const FeedId input = rig.Must(OpenFeed());
  const FeedId output = rig.Must(OpenFeed());
  RunOverFeeds run = Stage(rig.Load("copy"), input, output, {});
  run.least_busy = true;
  run.reply = ReplyWhen::kAccepted;
  for (int replica = 0; replica < 3; ++replica)
    CHECK(rig.Must(run).replicas == std::vector{replica});
  rig.client().Send(WriteFeed{input, Count(100)});
  rig.Must(CloseFeed{input});
  CHECK(ReadAll(rig, output) == std::pair(Count(100), absl::OkStatus()));
}

TEST_CASE("a stage carries its state from step to step, and gives it at the end") {
  Rig rig({.replicas = 2});
  // Its parameters trade places, so it gives each item one step late.
  const ProgramId delay =
      rig.Must(LoadKernel{
                   "identity", {Quad(), Quad()}, Shape::Tuple({Quad(), Quad()}), {{0, 1}, {1, 0}}})
          .id;
  const FeedId input = rig.Must(OpenFeed());
  const FeedId output = rig.Must(OpenFeed());
  const Handle initial = rig.Put(Repeat(-1));
  RunOverFeeds run = {.program = delay,
                      .arguments = {initial},
                      .infeed_parameters = {1},
                      .outfeed_results = {1},
                      .max_steps = 3,
                      .keep_arguments = true,
                      .replicas = {1},
                      .input = input,
                      .output = output};
  REQUIRE_ERROR(rig.Call(run), kInvalidArgument, "ReplyWhen::kDone");
  run.reply = ReplyWhen::kDone;
  const Future<Handles> ended = rig.client().Send(run);
  rig.Must(WriteBytes{{initial, 1}, Repeat(8).buffer()});
  rig.Must(WriteFeed{input, Count(4)});
  CHECK(ReadAll(rig, output).first == std::vector{Repeat(-1), Repeat(0), Repeat(1)});
  const Handle last = Unwrap(ended.Get()).handles.at(0);
  CHECK((rig.Get(last, 1) == Repeat(2) && rig.Get(initial, 1) == Repeat(8)));
  CHECK(Unwrap(rig.Call(ReadFeed{input})).items == std::vector{Repeat(3)});
  rig.Must(Release{{initial, last}});
  rig.AwaitNothingInUse();
}

TEST_CASE("a stage can span replicas, and take a tuple as several parameters") {
  Rig rig({.replicas = 3});
  const std::array feeds = {rig.Must(OpenFeed()), rig.Must(OpenFeed()), rig.Must(OpenFeed())};
  RunOverFeeds second = Stage(rig.Load("pair"), feeds[0], feeds[1], {0});
  second.infeed_parameters = {0, 1};
  second.outfeed_results = {1, 0};
  rig.client().Send(second);
  rig.Must(WriteFeed{feeds[0], {Literal::Tuple({Repeat(1), Repeat(2)})}});
  CHECK(rig.Must(ReadFeed{feeds[1]}).items ==
        std::vector{Literal::Tuple({Repeat(2), Repeat(0x07070707)})});
  rig.Must(WriteFeed{feeds[0], {Repeat(1)}});
  REQUIRE_ERROR(rig.Call(ReadFeed{feeds[1]}), kInvalidArgument, "takes items of (s32[4], s32[4])");

  const FeedId sums = rig.Must(OpenFeed());
  rig.client().Send(Stage(rig.Load("sum"), feeds[2], sums, {2, 1}));
  rig.Must(WriteFeed{feeds[2], Count(3)});
  rig.Must(CloseFeed{feeds[2]});
  CHECK(ReadAll(rig, sums).first == std::vector{Repeat(0), Repeat(2), Repeat(4)});
}

TEST_CASE("what a stage on several replicas gives is its first replica's, wherever it is read") {
  const int reader = GENERATE(0, 1, 2);
  Rig rig({.replicas = 3});
  const FeedId middle = rig.Must(OpenFeed());
  const FeedId output = rig.Must(OpenFeed());
  const ProgramId copy = rig.Load("copy");
  rig.Must(RunOverFeeds{.program = copy,
                        .arguments = {rig.Must(Upload{Count(3)})},
                        .outfeed_results = {0},
                        .max_steps = 1,
                        .replicas = {1, 0},
                        .output = middle});
  rig.Must(Stage(copy, middle, output, {reader}));
  CHECK(ReadAll(rig, output).first == std::vector{Repeat(1)});
}

TEST_CASE("a write that waits for room goes with a hand-over") {
  Rig rig;
  const FeedId feed = rig.Must(OpenFeed{.max_items = 1});
  {
    Client producer(rig.runtime());
    producer.Send(WriteFeed{feed, Count(3)});
    producer.Send(CloseFeed{feed});
    producer.HandOver({}, &rig.client());
  }
  CHECK(ReadAll(rig, feed) == std::pair(Count(3), absl::OkStatus()));
}

TEST_CASE("a shutdown that drains does not wait for a run that is being refused") {
  Rig rig;
  RunOverFeeds run = Stage(rig.Load("copy"), rig.Must(OpenFeed()), rig.Must(OpenFeed()), {});
  run.arguments = {Handle()};
  const Future<Items> read = rig.client().Send(ReadFeed{run.output});
  rig.client().Send(run);
  rig.Must(Shutdown{absl::InfiniteDuration()});
  REQUIRE_ERROR(read.Get(), kOutOfRange, "has ended");
}

TEST_CASE("a run that is refused leaves its feeds as they were") {
  Rig rig;
  const ProgramId copy = rig.Load("copy");
  const FeedId input = rig.Must(OpenFeed());
  const FeedId output = rig.Must(OpenFeed());
  rig.Must(WriteFeed{input, Count(1)});
  REQUIRE_ERROR(rig.Call(OpenFeed{.max_items = 0}), kInvalidArgument, "at least 1");
  REQUIRE_ERROR(rig.Call(Stage(copy, input, input, {})), kInvalidArgument, "that it reads");
  REQUIRE_ERROR(rig.Call(Stage(copy, input, {}, {})), kInvalidArgument, "both output and");
  REQUIRE_ERROR(rig.Call(Stage(copy, input, output, {1})), kInvalidArgument, "no replica 1");
  RunOverFeeds extra = Stage(copy, input, output, {});
  extra.arguments = {Handle()};
  REQUIRE_ERROR(rig.Call(extra), kInvalidArgument, "takes 0 arguments");
  const FeedId closed = rig.Must(OpenFeed());
  rig.Must(CloseFeed{closed});
  REQUIRE_ERROR(rig.Call(Stage(copy, input, closed, {})), kFailedPrecondition, "has ended");
  REQUIRE_OK(ReadAll(rig, closed).second);
  rig.Must(CloseFeed{input});
  rig.Must(Stage(copy, input, output, {}));
  CHECK(ReadAll(rig, output) == std::pair(Count(1), absl::OkStatus()));
}

TEST_CASE("feeds and runs end with their owner, unless they are handed over") {
  const bool handed_over = GENERATE(false, true);
  Rig rig;
  const FeedId input = rig.Must(OpenFeed());
  FeedId output;
  {
    Client owner(rig.runtime());
    output = Unwrap(owner.Call(OpenFeed()));
    owner.Send(Stage(rig.Load("copy"), input, output, {0}));
    rig.Must(WriteFeed{input, Count(3)});
    if (handed_over) REQUIRE_OK(owner.HandOver({.feeds = {output}}, &rig.client()).Get());
  }
  if (handed_over) {
    rig.Must(CloseFeed{input});
    CHECK(ReadAll(rig, output) == std::pair(Count(3), absl::OkStatus()));
  }
  rig.AwaitNothingInUse();
  if (!handed_over) REQUIRE_ERROR(rig.Call(WriteFeed{input, Count(1)}), kCancelled, "has ended");
  CHECK(rig.Must(GetStatistics()).feeds == (handed_over ? 2 : 1));
}

TEST_CASE("a producer that crashes fails the stream after its items") {
  Rig rig;
  const FeedId feed = rig.Must(OpenFeed());
  CHECK_THROWS([&] {
    Client producer(rig.runtime());
    producer.Call(WriteFeed{feed, Count(2)}).value();
    throw std::runtime_error("crash");
  }());
  const auto [items, end] = ReadAll(rig, feed);
  CHECK(items == Count(2));
  REQUIRE_ERROR(end, kAborted, "in mid-stream");
}

TEST_CASE("a shutdown that drains lets a pipeline's items through to its reader") {
  Rig rig({.replicas = 3});
  const ProgramId copy = rig.Load("copy");
  const Chain chain(rig, {copy, copy, copy});
  rig.client().Send(WriteFeed{chain.feeds[0], Count(30)});
  CHECK(rig.Must(ReadFeed{chain.feeds[3]}).items == Count(1));
  const Future<Done> stopped = rig.client().Send(Shutdown{absl::InfiniteDuration()});
  for (int32_t i = 1; i < 30; ++i)
    CHECK(rig.Must(ReadFeed{chain.feeds[3]}).items == std::vector{Repeat(i)});
  REQUIRE_OK(stopped.Get());
  for (const Future<Handles>& run : chain.runs) REQUIRE_OK(run.Get());
}

}  // namespace
}  // namespace chorus::testing
