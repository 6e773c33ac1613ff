#include <algorithm>

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

Literal Ints(int32_t first) {
  return Literal::Vector<int32_t>({first, first + 1, first + 2, first + 3});
}
const Literal kFilled = Literal::Vector<int32_t>({0x07070707, 0x07070707, 0x07070707, 0x07070707});

const void* AddressOf(Rig& rig, Handle handle, int replica = 0) {
  return rig.Must(Resolve{.handle = handle, .replica = replica}).buffers.at(0).leaves.at(0).address;
}

TEST_CASE("an unknown handle is NotFound, and a dead one says how it died") {
  Rig rig;
  REQUIRE_ERROR(rig.Call(Download{}), kNotFound, "handle 0");
  const Handle released = rig.Put(Ints(0));
  REQUIRE_ERROR(rig.Call(Download{{released.id + 100}}), kNotFound, "unknown");
  rig.Must(Release{{released}});
  REQUIRE_ERROR(rig.Call(Download{released}), kInvalidArgument, "was released");
  REQUIRE_ERROR(rig.Call(Release{{released}}), kInvalidArgument, "was released");

  const Handle donated = rig.Put(Ints(0));
  rig.Run(rig.Load("fill"), {donated});
  REQUIRE_ERROR(rig.Call(Resolve{donated}), kInvalidArgument, "was donated");

  Rig other;
  other.Put(Ints(0));
  REQUIRE_ERROR(other.Call(Download{released}), kNotFound, "unknown");
}

TEST_CASE("only recent deaths are remembered") {
  Rig rig;
  const Handle tuple = rig.Put(Literal::Tuple(std::vector(5000, Literal::Token())));
  const Handles parts = rig.Must(Deconstruct{tuple});
  rig.Must(Release{parts.handles});
  REQUIRE_ERROR(rig.Call(Download{parts.handles.front()}), kInvalidArgument, "no longer live");
  REQUIRE_ERROR(rig.Call(Download{parts.handles.back()}), kInvalidArgument, "was released");
}

TEST_CASE("a release with a bad handle still releases the others") {
  Rig rig;
  REQUIRE_ERROR(rig.Call(Release{{Handle(), rig.Put(Ints(0))}}), kNotFound, "handle 0");
  rig.AwaitNothingInUse();
}

TEST_CASE("a value goes to all replicas, to each its own, or to one") {
  Rig rig({.replicas = 3});
  const Handle same = rig.Put(Ints(5));
  const Handle own = rig.Must(Upload{{Ints(0), Ints(10), Ints(20)}});
  const Handle lone = rig.Must(Upload{.values = {Ints(7)}, .replica = 2});
  for (int replica = 0; replica < 3; ++replica) {
    CHECK(rig.Get(same, replica) == Ints(5));
    CHECK(rig.Get(own, replica) == Ints(10 * replica));
    CHECK(rig.Memory(replica).bytes_in_use == (replica == 2 ? 48 : 32));
  }
  CHECK(rig.Get(lone, 2) == Ints(7));
  REQUIRE_ERROR(rig.Call(Download{lone, 1}), kInvalidArgument, "no buffer on replica 1");
  REQUIRE_ERROR(rig.Call(Execute{rig.Load("copy"), {lone}}), kInvalidArgument, "replica 2 alone");
  for (const int replica : {-1, 3}) {
    REQUIRE_ERROR(rig.Call(Download{same, replica}), kInvalidArgument, "no replica");
    REQUIRE_ERROR(rig.Call(Upload{.values = {Ints(0)}, .replica = replica}), kInvalidArgument,
                  "no replica");
  }
  REQUIRE_ERROR(rig.Call(Upload{}), kInvalidArgument, "but got 0");
  REQUIRE_ERROR(rig.Call(Upload{{Ints(0), Ints(1)}}), kInvalidArgument, "but got 2");
  REQUIRE_ERROR(rig.Call(Upload{{Ints(0), Ints(1), Literal::Scalar(1.0F)}}), kInvalidArgument,
                "replica 2: a literal of shape f32[] does not fit s32[4]");
  REQUIRE_ERROR(rig.Call(Upload{{Literal::Array<float>({3}, {1, 2})}}), kInvalidArgument,
                "needs 12 bytes, but has 8");
}

TEST_CASE("a tuple's parts keep every replica, copy nothing, and outlive it in any order") {
  const auto value = [](int first) {
    return Literal::Tuple({Ints(first), Literal::Tuple({Ints(first + 1), Literal::Tuple({})})});
  };
  Rig rig({.replicas = 2});
  std::vector<int> order = {0, 1, 2, 3};
  do {
    const Handle whole =
        rig.Must(Upload{.values = {value(0), value(100)}, .reply = ReplyWhen::kDone});
    const std::vector<Handle> parts = rig.Must(Deconstruct{whole}).handles;
    const std::vector<Handle> inner = rig.Must(Deconstruct{parts.at(1)}).handles;
    CHECK(rig.Must(Deconstruct{inner.at(1)}).handles.empty());
    CHECK(rig.Memory(1).bytes_in_use == 32);
    const std::vector<std::pair<Handle, Literal>> live = {{whole, value(100)},
                                                          {parts[0], Ints(100)},
                                                          {parts[1], value(100).elements()[1]},
                                                          {inner[0], Ints(101)}};
    for (size_t gone = 0; gone < order.size(); ++gone) {
      for (size_t i = gone; i < order.size(); ++i)
        CHECK(rig.Get(live[order[i]].first, 1) == live[order[i]].second);
      rig.Must(Release{{live[order[gone]].first}});
    }
    rig.AwaitNothingInUse();
  } while (std::ranges::next_permutation(order).found);
  REQUIRE_ERROR(rig.Call(Deconstruct{rig.Put(Ints(0))}), kInvalidArgument, "not a tuple");
}

TEST_CASE("releasing during queued work frees the memory after it") {
  Rig rig;
  const Handle held = rig.Run(rig.LoadGated(Quad()), {rig.Put(Ints(1))});
  const Handle source = rig.Put(Ints(2));
  const Handle copy = rig.Run(rig.Load("copy"), {source});
  rig.Must(Release{{held, source}});
  CHECK(rig.Memory().bytes_in_use == 3 * 16 + 1024);
  rig.gate().Open();
  CHECK(rig.Get(copy) == Ints(2));
  rig.Must(Release{{copy}});
  rig.AwaitNothingInUse();
}

TEST_CASE("a client's handles and programs go with it, and tags show in statistics") {
  Rig rig({.replicas = 2});
  rig.Put(Ints(0), "kept");
  auto visitor = std::make_unique<Client>(rig.runtime());
  const Handle handle = Unwrap(
      visitor->Call(Upload{.values = {Pattern(Shape::Of<float>({100}))}, .tag = "visitor's"}));
  const Program program = Unwrap(visitor->Call(LoadProgram{"copy"}));
  const Statistics statistics = rig.Must(GetStatistics());
  REQUIRE(statistics.tags.size() == 2);
  CHECK(statistics.tags[0].tag == "visitor's");
  CHECK(statistics.tags[0].bytes == 800);
  CHECK(statistics.programs == 1);

  visitor.reset();
  rig.AwaitStatistics([](const Statistics& now) {
    return now.handles == 1 && now.programs == 0 && now.tags.size() == 1;
  });
  REQUIRE_ERROR(rig.Call(Download{handle}), kInvalidArgument, "its owner ended");
  REQUIRE_ERROR(rig.Call(Execute{program.id}), kInvalidArgument, "owner has ended");
}

TEST_CASE("a donated buffer is reused, unless something else can see it", "[local]") {
  Rig rig;
  const ProgramId fill = rig.Load("fill");
  const Handle sole = rig.Put(Ints(1));
  const void* const address = AddressOf(rig, sole);
  rig.AwaitStatistics([](const Statistics& now) { return now.unfinished_requests == 0; });
  const Handle reused = rig.Run(fill, {sole});
  CHECK(AddressOf(rig, reused) == address);
  CHECK(rig.Get(reused) == kFilled);

  SECTION("a lease") {
    const Handle leased = rig.Put(Ints(1));
    const Lease lease = rig.Must(Resolve{leased});
    CHECK(rig.Get(rig.Run(fill, {leased})) == kFilled);
    CHECK(rig.Get(rig.Must(Register{lease.buffers})) == Ints(1));
  }
  SECTION("another handle") {
    const Handle whole = rig.Put(Literal::Tuple({Ints(1)}));
    CHECK(rig.Get(rig.Run(fill, rig.Must(Deconstruct{whole}).handles)) == kFilled);
    CHECK(rig.Get(whole) == Literal::Tuple({Ints(1)}));
  }
}

TEST_CASE("donation is settled at submission") {
  Rig rig;
  const Handle value = rig.Put(Ints(1));
  SECTION("for a buffer that is passed twice") {
    CHECK(rig.Get(rig.Run(rig.Load("pair"), {value, value})) == Literal::Tuple({kFilled, Ints(1)}));
    REQUIRE_ERROR(rig.Call(Download{value}), kInvalidArgument, "donated");
  }
  SECTION("not at all on request") {
    const Handles results = rig.Must(
        Execute{.program = rig.Load("fill"), .arguments = {value}, .keep_arguments = true});
    CHECK(rig.Get(results.handles.at(0)) == kFilled);
    CHECK(rig.Get(value) == Ints(1));
  }
  SECTION("after earlier readers") {
    const Handle late = rig.Run(rig.LoadGated(Quad()), {value});
    const Future<Literal> before = rig.client().Send(Download{late});
    const Handle after = rig.Run(rig.Load("fill"), {late});
    rig.gate().Open();
    CHECK(Unwrap(before.Get()) == Ints(1));
    CHECK(rig.Get(after) == kFilled);
  }
}

TEST_CASE("an address that is registered again is one buffer, freed once", "[local]") {
  Rig rig({.replicas = 2});
  const Handle first = rig.Must(Upload{{Ints(0), Ints(10)}});
  std::vector<ShapedBuffer> twice = rig.Must(Resolve{first}).buffers;
  REQUIRE(twice.size() == 2);
  for (ShapedBuffer& buffer : twice) {
    buffer.shape = Shape::Tuple({Quad(), Quad()});
    buffer.leaves.push_back(buffer.leaves[0]);
  }
  const Handle second = rig.Must(Register{std::move(twice)});
  rig.Must(Release{{first}});
  CHECK(rig.Memory(1).bytes_in_use == 16);
  CHECK(rig.Get(second, 1) == Literal::Tuple({Ints(10), Ints(10)}));
  rig.Must(Release{{second}});
  rig.AwaitNothingInUse();
}

TEST_CASE("a bad registration is refused", "[local]") {
  Rig rig({.replicas = 2});
  std::vector<ShapedBuffer> buffers = rig.Must(Resolve{rig.Put(Ints(0))}).buffers;
  const char* expected = "";
  SECTION("empty") { buffers.clear(), expected = "but got 0"; }
  SECTION("on the wrong device") {
    std::swap(buffers[0], buffers[1]), expected = "for replica 0 is on replica 1";
  }
  SECTION("of unequal shapes") {
    buffers[1].shape = Shape::Of<float>({4}), expected = "replica 1 has f32[4]";
  }
  SECTION("too small") { buffers[1].leaves[0].size = 15, expected = "needs 16 bytes"; }
  SECTION("with a leaf missing") { buffers[0].leaves.clear(), expected = "has 1 leaves"; }
  SECTION("out of range") { buffers.resize(1), buffers[0].replica = 2, expected = "no replica 2"; }
  REQUIRE_ERROR(rig.Call(Register{buffers}), kInvalidArgument, expected);
}

TEST_CASE("a lease outlives its handle and its runtime", "[local]") {
  auto rig = std::make_unique<Rig>();
  const Handle handle = rig->Must(Upload{.values = {Ints(3)}, .memory = MemoryKind::kUnified});
  const Lease lease = rig->Must(Resolve{handle});
  rig->Must(Release{{handle}});
  CHECK(rig->Must(GetStatistics()).replicas[0].unified_memory.bytes_in_use == 16);
  rig.reset();
  CHECK(static_cast<const int32_t*>(lease.buffers[0].leaves[0].address)[3] == 6);
}

TEST_CASE("the host reads and writes unified memory, ordered by events", "[local]") {
  Rig rig;
  const Handle whole =
      rig.Must(Upload{.values = {Literal::Tuple({Ints(1)})}, .memory = MemoryKind::kUnified});
  const Handle part = rig.Must(Deconstruct{whole}).handles.at(0);
  for (const MemoryAdvice advice :
       {MemoryAdvice::kReadMostly, MemoryAdvice::kPreferDevice, MemoryAdvice::kPrefetchToDevice,
        MemoryAdvice::kPreferHost, MemoryAdvice::kPrefetchToHost}) {
    rig.Must(Advise{part, advice});
  }
  const Future<Literal> before = rig.client().Send(Download{part});
  {
    const Lease lease = rig.Must(Resolve{.handle = part, .for_writing = true});
    CHECK(lease.buffers[0].memory == MemoryKind::kUnified);
    static_cast<int32_t*>(lease.buffers[0].leaves[0].address)[0] = 99;
  }
  CHECK(Unwrap(before.Get()) == Ints(1));
  CHECK(rig.Get(rig.Run(rig.Load("copy"), {part})) == Literal::Vector<int32_t>({99, 2, 3, 4}));
  CHECK(rig.Get(whole) == Literal::Tuple({Ints(1)}));
  REQUIRE_ERROR(
      rig.Call(Advise{rig.Must(Upload{.values = {Ints(0)}, .memory = MemoryKind::kDevice})}),
      kFailedPrecondition, "device memory");
}

}  // namespace
}  // namespace chorus::testing
