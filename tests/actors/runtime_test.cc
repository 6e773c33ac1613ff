// Starting and stopping, host kernels, and traces.

#include <algorithm>

#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "chorus/actors/discovery.h"
#include "chorus/actors/feeds/wake_coalescer.h"
#include "chorus/actors/sharding.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

absl::Status AddReplicaNumber(const KernelCall& call) {
  std::ranges::transform(call.inputs[0].as<int32_t>(), call.outputs[0].as<int32_t>().begin(),
                         [&](int32_t x) { return x + call.replica + 1; });
  return absl::OkStatus();
}

TEST_CASE("bad options are refused by name") {
  REQUIRE_ERROR(Runtime::Start({.platform = "tpu"}), kInvalidArgument, "no platform 'tpu'");
  REQUIRE_ERROR(Runtime::Start({.replicas = 0}), kInvalidArgument, "replicas is 0");
  REQUIRE_ERROR(Runtime::Start({.kernels = {{"hollow", nullptr}}}), kInvalidArgument, "hollow");
  REQUIRE_ERROR(Runtime::Start({.feed_items = -1}), kInvalidArgument, "feed_items");
  REQUIRE_ERROR(ListDevices("tpu"), kInvalidArgument, "no platform 'tpu'");
  CHECK(Unwrap(ListDevices("host")).at(0).memory_bytes > 0);
}

TEST_CASE("a runtime with live handles and blocked feeds is destroyed, over and over") {
  for (int round = 0; round < 1000; ++round) {
    Rig rig({.replicas = 2, .feed_items = 1});
    rig.Put(Pattern(Quad()));
    const Future<Handles> echo = rig.StartEcho(Quad());
    rig.In(Enqueue{std::vector(5, Pattern(Quad()))});
    rig.Out(Dequeue(), 1);
    if (round % 2 == 0) REQUIRE_OK(rig.Out(Dequeue()).Get());
  }
}

TEST_CASE("a kernel runs on handles, with no compiler") {
  const auto runtime =
      Unwrap(Runtime::Start({.replicas = 2, .kernels = {{"add", AddReplicaNumber}}}));
  Client client(*runtime);
  const Program add = Unwrap(client.Call(LoadKernel{
      .name = "add", .parameters = {Quad()}, .result = Quad(), .brief = GENERATE(false, true)}));
  const Literal zeros = Unwrap(Literal::Zeros(Quad()));
  CHECK(Unwrap(client.Run(add, {zeros})) == std::vector{Literal::Vector<int32_t>({1, 1, 1, 1})});
  REQUIRE_ERROR(client.Run(add, {Literal::Scalar(1.0)}), kInvalidArgument,
                "argument 0 of add: a literal of shape f64[] does not fit s32[4]");
  CHECK(Unwrap(client.Call(GetStatistics())).handles == 0);

  Handle value = Unwrap(client.Call(Upload{{zeros}}));
  for (int i = 0; i < 1000; ++i) value = Unwrap(client.Call(Execute{add.id, {value}})).handles[0];
  CHECK(Unwrap(client.Call(Download{value, 1})) ==
        Literal::Vector<int32_t>({2000, 2000, 2000, 2000}));
}

TEST_CASE(
    "the application's memory is used in place, at any alignment, until its last handle goes") {
  Rig rig({.kernels = {{"add", AddReplicaNumber}}});
  auto memory = std::make_shared<std::array<int32_t, 5>>(std::array{0, 1, 2, 3, 4});
  const std::weak_ptr<void> watch = memory;
  ShapedBuffer buffer = {.shape = Quad(), .leaves = {{memory->data() + 1, 16}}};
  const Handle borrowed = rig.Must(Register{{buffer}});
  buffer.owner = std::move(memory);
  const Handle owning = rig.Must(Register{{std::move(buffer)}});
  CHECK(rig.Memory().bytes_in_use == 0);

  rig.Must(Release{{owning}});
  const ProgramId add =
      rig.Must(LoadKernel{.name = "add", .parameters = {Quad()}, .result = Quad()}).id;
  CHECK(rig.Get(rig.Run(add, {borrowed})) == Literal::Vector<int32_t>({2, 3, 4, 5}));
  CHECK(!watch.expired());
  rig.Must(Release{{borrowed}});
  rig.AwaitStatistics([&](const Statistics&) { return watch.expired(); });
}

TEST_CASE("a run over feeds on the host works in the items' own memory, if that is aligned") {
  // Gives the addresses of its input and of its output.
  const Kernel locate = [](const KernelCall& call) {
    const std::span<uint64_t> addresses = call.outputs[0].as<uint64_t>();
    addresses[0] = reinterpret_cast<uintptr_t>(call.inputs[0].memory.address);
    addresses[1] = reinterpret_cast<uintptr_t>(addresses.data());
    return absl::OkStatus();
  };
  Rig rig({.kernels = {{"locate", locate}}});
  const ProgramId program = rig.Must(LoadKernel{"locate", {Quad()}, Shape::Of<uint64_t>({2})}).id;
  rig.Must(RunOverFeeds{.program = program, .infeed_parameters = {0}, .outfeed_results = {0}});
  const HostBuffer memory = Unwrap(HostBuffer::Allocate(32));
  for (const int offset : {0, 4}) {
    rig.In(Enqueue{{Literal(Quad(), memory.Slice(offset, 16))}});
    const Literal seen = Unwrap(rig.Out(Dequeue()).Get()).items.at(0);
    const std::span<const uint64_t> addresses = seen.data<uint64_t>();
    CHECK(addresses[0] % HostBuffer::kAlignment == 0);
    CHECK((addresses[0] == reinterpret_cast<uintptr_t>(memory.data())) == (offset == 0));
    CHECK(addresses[1] == reinterpret_cast<uintptr_t>(addresses.data()));
  }
}

TEST_CASE("a large donated item is passed on to the outfeed, unless anyone else can see it") {
  const Kernel mark = [](const KernelCall& call) {
    call.outputs[0].as<uint8_t>()[0] += 1;
    return absl::OkStatus();
  };
  const Shape shape = Shape::Of<uint8_t>({64 << 10});
  Rig rig({.kernels = {{"mark", mark}}});
  const ProgramId program = rig.Must(LoadKernel{"mark", {shape}, shape, {{0, 0}}}).id;
  const std::string holder = GENERATE("nobody", "a copy", "an owner of the application's");
  Literal item = Unwrap(Literal::Zeros(shape));
  const std::span<std::byte> memory = item.buffer().bytes();
  const Literal kept = holder == "nobody" ? Literal() : item;
  if (holder.starts_with("an owner")) item = Literal(shape, {std::make_shared<int>(), memory});
  Enqueue enqueue;
  enqueue.items.push_back(std::move(item));
  Unwrap(rig.client().SendToInfeed(0, std::move(enqueue)).Get());
  rig.Must(RunOverFeeds{.program = program, .infeed_parameters = {0}, .outfeed_results = {0}});
  const Literal seen = Unwrap(rig.Out(Dequeue()).Get()).items.at(0);
  CHECK(seen.data<uint8_t>()[0] == 1);
  CHECK((seen.buffer().data() == memory.data()) == (holder == "nobody"));
  CHECK(memory[0] == std::byte{holder == "nobody"});
}

TEST_CASE("a feed's doorbell is muted only while a steady program has a deep backlog") {
  using std::chrono::milliseconds;
  WakeCoalescer coalescer;
  int wakes = 0;
  const std::function<void()> ring = coalescer.Filter([&] { ++wakes; });
  const TimePoint start = TimePoint() + std::chrono::hours(1);
  CHECK(coalescer.Observe(start, 0, 200) == kNever);
  CHECK(coalescer.Observe(start + milliseconds(20), 20, 31) == kNever);
  CHECK(coalescer.Observe(start + milliseconds(21), 21, 200) == kNever);
  ring();
  CHECK(coalescer.Observe(start + milliseconds(40), 40, 200) == start + milliseconds(42));
  ring();
  CHECK(coalescer.Observe(start + milliseconds(42), 42, 200) == start + milliseconds(46));
  CHECK(coalescer.Observe(start + milliseconds(60), 60, 40) == start + milliseconds(70));
  CHECK(coalescer.Observe(start + milliseconds(70), 60, 200) == kNever);
  ring();
  CHECK(wakes == 2);
}

TEST_CASE("global arrays split into blocks and join again") {
  std::vector<int16_t> values(24);
  std::iota(values.begin(), values.end(), 0);
  const Literal global = Literal::Array<int16_t>({4, 6}, values);
  const Sharding sharding = {global.shape(), {{0, 0}, {2, 3}, {0, 3}, {2, 0}, {2, 0}}};
  const std::vector<Literal> blocks = Unwrap(Split(global, sharding, Shape::Of<int16_t>({2, 3})));
  CHECK(blocks.at(1) == Literal::Array<int16_t>({2, 3}, {15, 16, 17, 21, 22, 23}));
  CHECK(Unwrap(Join(blocks, sharding)) == global);
  REQUIRE_ERROR(Split(blocks[0], sharding, blocks[0].shape()), kInvalidArgument,
                "expected s16[4,6]");
  REQUIRE_ERROR(Split(global, sharding, Shape::Of<int16_t>({3, 3})), kInvalidArgument,
                "not a block");
}

TEST_CASE("a trace has a track for each stream, and an arrow from each request to its jobs") {
  Rig rig({.replicas = 2, .kernels = {{"odd \"name\"\n", AddReplicaNumber}}});
  const ProgramId add =
      rig.Must(LoadKernel{.name = "odd \"name\"\n", .parameters = {Quad()}, .result = Quad()}).id;
  rig.Must(StartTrace());
  const Handle result = rig.Run(add, {rig.Put(Pattern(Quad()))});
  rig.Must(Await{{result}});
  rig.Get(result);
  const nlohmann::json trace = nlohmann::json::parse(rig.Must(StopTrace()).ToJson());

  std::map<std::string, std::multiset<std::string>> names;
  for (const nlohmann::json& event : trace.at("traceEvents")) {
    names[event.at("ph")].insert(event.at("ph") == "M" ? event.at("args").at("name")
                                                       : event.at("name"));
  }
  CHECK(names["M"] == std::multiset<std::string>{"Chorus", "service", "compute 0", "compute 1",
                                                 "upload 0", "upload 1", "download 0"});
  CHECK(names["X"].count("odd \"name\"\n") == 2);
  CHECK(names["s"].size() == 5);
  CHECK(names["f"].size() == 5);

  rig.Must(StartTrace{.max_spans = 1});
  rig.Get(result);
  CHECK(rig.Must(StopTrace()).dropped == 1);
}

TEST_CASE("a trace keeps names outside ASCII, and survives those that are not UTF-8") {
  const Trace trace = {.spans = {{.track = "größe", .name = "层😀 \xFF", .end_ns = 1234567}}};
  const nlohmann::json events = nlohmann::json::parse(trace.ToJson()).at("traceEvents");
  CHECK(events.at(1).at("args").at("name") == "größe");
  CHECK(events.at(2).at("name") == "层😀 \uFFFD");
  CHECK(events.at(2).at("dur") == 1234.567);
}

}  // namespace
}  // namespace chorus::testing
