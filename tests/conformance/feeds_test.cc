#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

using enum ElementType;

Literal Item(int seed) { return Pattern(Quad(), seed); }

std::vector<Literal> ItemsUpTo(int count) {
  std::vector<Literal> items;
  items.reserve(count);
  for (int seed = 0; seed < count; ++seed) items.push_back(Item(seed));
  return items;
}

Literal Next(Rig& rig, int replica = 0) {
  return Unwrap(rig.Out(Dequeue(), replica).Get()).items.at(0);
}

std::vector<Literal> ReadToEnd(Rig& rig, int replica = 0) {
  std::vector<Literal> items;
  while (true) {
    const absl::StatusOr<Items> next = rig.Out(Dequeue{.max_items = 7}, replica).Get();
    if (absl::IsOutOfRange(next.status())) return items;
    for (const Literal& item : Unwrap(next).items) items.push_back(item);
  }
}

TEST_CASE("each device's feeds keep their own order through a small ring, and close cleanly") {
  Rig rig({.replicas = 2, .feed_items = 3});
  for (int stream = 0; stream < 2; ++stream) {
    const Future<Handles> echo = rig.StartEcho(Quad());
    for (int replica = 0; replica < 2; ++replica) {
      rig.In(Enqueue{ItemsUpTo(50 + replica)}, replica);
      rig.In(Close(), replica);
    }
    CHECK(ReadToEnd(rig, 1) == ItemsUpTo(51));
    CHECK(ReadToEnd(rig, 0) == ItemsUpTo(50));
    REQUIRE_OK(echo.Get());
  }
  REQUIRE_ERROR(rig.In(Close(), 2).Get(), kInvalidArgument, "no such replica");
  rig.AwaitNothingInUse();
}

TEST_CASE("items of every form pass through the feeds") {
  Rig rig({.staging_bytes = 1024});
  const Shape dynamic = Shape(kS16, {9, 2}).WithDynamicDim(0);
  const Shape nested = Shape::Tuple({Shape::Tuple({Shape(kS4, {7}), Shape()}), Shape(kF32, {0, 2}),
                                     Shape::Token(), Shape(kU8, {70'000})});
  const std::vector<std::pair<Shape, Literal>> cases = {
      {nested, Pattern(nested)},
      {Shape(), Literal()},
      {Shape(kF64, {0}), Pattern(Shape(kF64, {0}))},
      {Shape(kF32, {3, 5}), Pattern(Shape(kF32, {3, 5}).WithLayout({0, 1}))},
      {dynamic, Pattern(Shape(kS16, {4, 2}))}};
  for (const auto& [shape, item] : cases) {
    const Future<Handles> echo = rig.StartEcho(shape);
    REQUIRE_OK(rig.In(Enqueue{{item, item}, shape}).Get());
    rig.In(Close());
    CHECK(ReadToEnd(rig) == std::vector{item, item});
    REQUIRE_OK(echo.Get());
  }
}

TEST_CASE("raw bytes are enqueued in the device's form") {
  Rig rig;
  const Shape shape(kS4, {3});
  const Future<Handles> echo = rig.StartEcho(shape);
  REQUIRE_ERROR(rig.In(EnqueueBytes{shape, {Bytes({1, 2, 3})}}).Get(), kInvalidArgument,
                "takes 2 bytes");
  REQUIRE_ERROR(rig.In(EnqueueBytes{shape}).Get(), kInvalidArgument, "has 1 leaves");
  REQUIRE_OK(rig.In(EnqueueBytes{shape, {Bytes({0xF1, 0x03})}}).Get());
  CHECK(Next(rig) == Literal(shape, Bytes({1, 0xFF, 3})));
}

TEST_CASE("feeds read and fill the caller's own memory", "[local]") {
  Rig rig;
  for (const int64_t count : {4, 50'000}) {
    std::vector<int32_t> own(count, 5);
    const Literal view(Shape::Of<int32_t>({count}), HostBuffer::Borrow(own.data(), 4 * count));
    REQUIRE_OK(rig.In(Enqueue{{view}}).Get());
    rig.In(Close());
    own.assign(count, 0);
    const Future<Handles> echo = rig.StartEcho(view.shape());
    REQUIRE_OK(rig.Out(DequeueInto{view}).Get());
    CHECK(own == std::vector<int32_t>(count, 5));
    CHECK(ReadToEnd(rig).empty());
  }
}

TEST_CASE("an infeed is bounded in items and in bytes, but admits one oversized item") {
  Rig rig({.feed_items = 4, .feed_bytes = 100});
  const auto fits = [&](const Literal& item) {
    const Ticket ticket = Ticket::New();
    const Future<Done> answer = rig.In(Enqueue{.items = {item}, .control = {.ticket = ticket}});
    rig.Must(Cancel{ticket});
    return answer.Get().ok();
  };
  for (int i = 0; i < 4; ++i) CHECK(fits(Item(i)));
  CHECK(!fits(Item(4)));
  REQUIRE_OK(rig.In(Close()).Get());
  REQUIRE_OK(rig.In(Discard()).Get());
  REQUIRE_OK(rig.In(Enqueue{{Pattern(Shape(kU8, {500}))}}).Get());
  CHECK(!fits(Item(0)));
  const FeedStatistics statistics = rig.Must(GetStatistics()).replicas[0].infeed;
  CHECK(statistics.queued_items == 1);
  CHECK(statistics.queued_bytes == 500);
}

TEST_CASE(
    "a producer that ignores back-pressure is refused, and one that is stopped says how far it "
    "got") {
  Rig rig({.feed_items = 2, .feed_bytes = 64});
  const Ticket ticket = Ticket::New();
  const Future<Done> waiting =
      rig.In(Enqueue{.items = ItemsUpTo(60), .control = {.ticket = ticket}});
  REQUIRE_ERROR(rig.In(Enqueue{ItemsUpTo(10)}).Get(), kResourceExhausted, "already waiting");
  rig.Must(Cancel{ticket});
  REQUIRE_ERROR(waiting.Get(), kCancelled, "after 2 of 60 items");
}

TEST_CASE("an item of the wrong shape reaches both sides, and costs no slot and no good item") {
  Rig rig({.feed_items = 2});
  const ProgramId relay = rig.Load("relay");
  const Execute once = {.program = relay, .reply = ReplyWhen::kDone};
  const char* const both = "expects s32[4] from its infeed, but the item is f32[]";
  for (int round = 0; round < 10; ++round) {
    REQUIRE_OK(rig.In(Enqueue{{Literal::Scalar(1.0F), Item(round)}}).Get());
    REQUIRE_ERROR(rig.Call(once), kInvalidArgument, both);
    REQUIRE_ERROR(rig.In(Enqueue{{Item(99)}}).Get(), kInvalidArgument, both);
    REQUIRE_OK(rig.Call(once));
    CHECK(Next(rig) == Item(round));
  }
}

TEST_CASE("a reader's wrong shape reaches both sides, and the item stays") {
  Rig rig;
  const Future<Handles> echo = rig.StartEcho(Quad());
  rig.In(Enqueue{{Item(1)}});
  const char* const both = "expects f32[2], but the item is s32[4]";
  REQUIRE_ERROR(rig.Out(Dequeue{.shape = Shape(kF32, {2})}).Get(), kInvalidArgument, both);
  REQUIRE_ERROR(echo.Get(), kInvalidArgument, both);
  CHECK(Next(rig) == Item(1));
  REQUIRE_ERROR(rig.Out(Dequeue()).Get(), kInvalidArgument, both);
}

TEST_CASE("an infeed instruction fails at the end of the stream, and wakes the reader") {
  Rig rig;
  const Future<Items> reader = rig.Out(Dequeue());
  rig.In(Close());
  REQUIRE_ERROR(rig.Call(Execute{.program = rig.Load("relay"), .reply = ReplyWhen::kDone}),
                kOutOfRange, "the infeed is closed");
  REQUIRE_ERROR(reader.Get(), kOutOfRange, "the infeed is closed");
}

TEST_CASE("producers hear that their program has failed in place of waiting") {
  Rig rig({.feed_items = 1});
  const Ticket ticket = Ticket::New();
  const Future<Handles> echo = rig.StartEcho(Quad(), {.ticket = ticket});
  const Future<Done> producer = rig.In(Enqueue{ItemsUpTo(20)});
  CHECK(Next(rig) == Item(0));
  rig.Must(Cancel{ticket});
  REQUIRE_ERROR(echo.Get(), kCancelled, "cancelled");
  REQUIRE_ERROR(producer.Get(), kCancelled, "the program that was reading the infeed has failed");
}

TEST_CASE("a program that waits on a feed holds up later executions, and no transfer") {
  Rig rig({.staging_bytes = 1024, .force_staging = true});
  const Handle fed = rig.Run(rig.Load("relay"), {});
  const Handle behind = rig.Run(rig.Load("copy"), {fed});
  const Future<Literal> parked = rig.client().Send(Download{behind});
  const Literal large = Pattern(Shape(kU8, {100'000}));
  CHECK(rig.Get(rig.Put(large)) == large);
  CHECK(!parked.ready());
  rig.In(Enqueue{{Item(3)}});
  CHECK(Unwrap(parked.Get()) == Item(3));
  CHECK(Next(rig) == Item(3));
}

TEST_CASE("a run over feeds carries its other results into the next step") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");  // (a, b) -> (filled a, b)
  const Literal filled = rig.Get(rig.Run(rig.Load("fill"), {rig.Put(Item(0))}));
  const Handle start = rig.Put(Item(9));
  RunOverFeeds run = {.program = pair, .arguments = {start}};
  rig.In(Enqueue{ItemsUpTo(3)});
  rig.In(Close());
  SECTION("in place") {
    run.infeed_parameters = run.outfeed_results = {1};
    CHECK(rig.Get(rig.Must(run).handles.at(0)) == filled);
    CHECK(ReadToEnd(rig) == ItemsUpTo(3));
  }
  SECTION("into a parameter that another result aliases") {
    run.infeed_parameters = {1};
    run.outfeed_results = {0};
    CHECK(rig.Get(rig.Must(run).handles.at(0)) == Item(2));
    CHECK(ReadToEnd(rig) == std::vector(3, filled));
  }
  SECTION("from a result that aliases a fed parameter, for so many steps") {
    run.infeed_parameters = {0};
    run.outfeed_results = {1};
    run.max_steps = 2;
    CHECK(rig.Get(rig.Must(run).handles.at(0)) == filled);
    CHECK(ReadToEnd(rig) == std::vector{Item(9), filled});
  }
  REQUIRE_ERROR(rig.Call(Download{start}), kInvalidArgument, "donated");
}

TEST_CASE("a run over feeds never writes to a producer's item") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");  // (a, b) -> (filled a, b)
  const Literal filled = rig.Get(rig.Run(rig.Load("fill"), {rig.Put(Item(0))}));
  const Literal item = Literal::Tuple({Item(1), Item(2)});
  rig.In(Enqueue{{item, item}});
  rig.In(Close());
  rig.Must(RunOverFeeds{.program = pair, .infeed_parameters = {0, 1}, .outfeed_results = {1, 0}});
  CHECK(ReadToEnd(rig) == std::vector(2, Literal::Tuple({Item(2), filled})));
  CHECK(item == Literal::Tuple({Item(1), Item(2)}));
}

TEST_CASE("a run over feeds that cannot work is refused") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");
  REQUIRE_ERROR(rig.Call(RunOverFeeds{.program = pair, .infeed_parameters = {2}}), kInvalidArgument,
                "cannot feed parameter 2");
  REQUIRE_ERROR(rig.Call(RunOverFeeds{.program = pair, .outfeed_results = {0, 0}}),
                kInvalidArgument, "result 0 is fed twice");
  REQUIRE_ERROR(rig.Call(RunOverFeeds{.program = pair, .infeed_parameters = {0}}), kInvalidArgument,
                "no parameter is left");
  REQUIRE_ERROR(rig.Out(Dequeue{.max_items = 0}).Get(), kInvalidArgument, "max_items");
}

}  // namespace
}  // namespace chorus::testing
