#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

using enum ElementType;

// Each direction then has four slots of 64 bytes.
RuntimeOptions TinyStaging() { return {.staging_bytes = 1024, .force_staging = true}; }

TEST_CASE("every type survives a round trip, across chunk boundaries") {
  Rig rig(TinyStaging());
  CHECK(rig.Must(GetStatistics()).replicas[0].staging_bytes == 0);
  for (const ElementType type : {kPred, kS2, kU2, kS4, kU4, kU8, kS16, kBF16, kF32, kF64, kC128}) {
    for (const int64_t count : {0, 1, 3, 63, 64, 65, 127, 128, 129, 255, 256, 257, 1023, 1025}) {
      const Literal value = Pattern(Shape(type, {count}), static_cast<int>(count));
      REQUIRE(rig.Get(rig.Put(value)) == value);
    }
  }
  CHECK(rig.Must(GetStatistics()).replicas[0].staging_bytes == 512);
}

TEST_CASE("nested tuples, tokens and empty parts survive a round trip") {
  Rig rig;
  const Shape shape =
      Shape::Tuple({Shape(kF32, {300, 100}),
                    Shape::Tuple({Shape::Token(), Shape(), Shape(kS4, {3, 0})}), Shape(kU8)});
  CHECK(rig.Get(rig.Put(Pattern(shape))) == Pattern(shape));
  CHECK(rig.Get(rig.Must(Allocate{shape})) == Unwrap(Literal::Zeros(shape)));
  CHECK(rig.Get(rig.Put(Literal())) == Literal());
  REQUIRE_ERROR(rig.Call(Allocate{Shape(kF32, {-1})}), kInvalidArgument, "negative");
  REQUIRE_ERROR(rig.Call(Allocate{Shape(kF32, {1LL << 40, 1LL << 40})}), kInvalidArgument,
                "over the limit");
}

TEST_CASE("sub-byte integers are packed with the first in the low bits") {
  Rig rig;
  const auto packed = [&](ElementType type, std::vector<uint8_t> values) {
    const Shape shape(type, {std::ssize(values)});
    return rig.RawBytes(rig.Put(Literal(shape, Bytes(std::move(values)))));
  };
  CHECK(packed(kS4, {1, 2, 3}) == std::vector<uint8_t>{0x21, 0x03});
  CHECK(packed(kS4, {0xFF, 0xF8, 0xFE}) == std::vector<uint8_t>{0x8F, 0x0E});
  CHECK(packed(kU2, {1, 2, 3, 0, 1}) == std::vector<uint8_t>{0x39, 0x01});

  const Handle handle = rig.Must(Allocate{Shape(kS4, {2})});
  rig.Must(WriteBytes{{handle}, Bytes({0x8F})});
  const Literal signs = rig.Get(handle);
  CHECK(signs.AsDouble(0) == -1);
  CHECK(signs.AsDouble(1) == -8);
}

TEST_CASE("literals go up and come down in any layout") {
  Rig rig(TinyStaging());
  for (const ElementType type : {kS4, kU16, kF64}) {
    const Shape shape(type, {5, 37, 3});
    const Literal value = Pattern(shape);
    const Handle handle = rig.Put(Unwrap(value.InLayoutOf(shape.WithLayout({1, 0, 2}))));
    CHECK(rig.RawBytes(handle) == rig.RawBytes(rig.Put(value)));
    const Literal columns =
        rig.Must(Download{.handle = handle, .layout = shape.WithLayout({0, 1, 2})});
    CHECK(columns.shape() == shape.WithLayout({0, 1, 2}));
    CHECK(columns == value);
    REQUIRE_ERROR(rig.Call(Download{.handle = handle, .layout = Quad()}), kInvalidArgument,
                  "the destination is s32[4]");
  }
}

TEST_CASE("ranges of bytes are written, read and copied between devices") {
  RuntimeOptions options = TinyStaging();
  options.replicas = 2;
  Rig rig(options);
  const Literal value = Pattern(Shape(kU8, {1000}));
  const Handle source =
      rig.Must(Upload{.values = {Literal::Tuple({Literal::Token(), value})}, .replica = 0});
  const Handle target = rig.Must(Allocate{value.shape()});
  rig.Must(CopyBytes{.from = {source, 0, 1, 100}, .to = {target, 1, 0, 0}});
  rig.Must(CopyBytes{.from = {target, 1, 0, 0}, .to = {target, 1, 0, 900}, .size = 99});
  rig.Must(WriteBytes{{target, 1, 0, 999}, Bytes({42})});

  std::vector<uint8_t> expected = ToVector(value.buffer().Slice(100, 900));
  for (int i = 0; i < 99; ++i) expected.push_back(expected[i]);
  expected.push_back(42);
  CHECK(ToVector(rig.Get(target, 1).buffer()) == expected);
  CHECK(rig.RawBytes(target) == std::vector<uint8_t>(1000));
  CHECK(ToVector(rig.Must(ReadBytes{{target, 1, 0, 998}, 2})) ==
        std::vector<uint8_t>{expected[998], 42});
  CHECK(rig.Must(ReadBytes{{target, 1, 0, 1000}}).size() == 0);

  REQUIRE_ERROR(rig.Call(ReadBytes{{target, 0, 0, 999}, 2}), kOutOfRange, "1000 bytes");
  REQUIRE_ERROR(rig.Call(ReadBytes{{target, 0, 0, -1}}), kOutOfRange, "offset -1");
  REQUIRE_ERROR(rig.Call(ReadBytes{{target, 0, 0, 1}, INT64_MAX}), kOutOfRange, "1000 bytes");
  REQUIRE_ERROR(rig.Call(WriteBytes{{target, 0, 1}, Bytes({1})}), kOutOfRange, "no leaf 1");
  REQUIRE_ERROR(rig.Call(CopyBytes{{target, 0, 0, 0}, {target, 0, 0, 5}, 10}), kInvalidArgument,
                "overlap");
}

TEST_CASE("writing through one handle leaves another as it was") {
  Rig rig;
  const Literal value = Literal::Vector<uint8_t>({1, 2, 3});
  const Handle whole = rig.Put(Literal::Tuple({value}));
  const Handle part = rig.Must(Deconstruct{whole}).handles.at(0);
  rig.Must(WriteBytes{{.handle = part, .offset = 1}, Bytes({9})});
  CHECK(rig.Get(part) == Literal::Vector<uint8_t>({1, 9, 3}));
  CHECK(rig.Get(whole) == Literal::Tuple({value}));
}

TEST_CASE("the caller's own memory is filled, and not kept", "[local]") {
  Rig rig(TinyStaging());
  std::vector<int32_t> own(50'000, 5);
  const Literal view(Shape::Of<int32_t>({250, 200}), HostBuffer::Borrow(own.data(), 200'000));
  const Handle handle = rig.Put(view);
  own.assign(own.size(), 0);
  CHECK(rig.Must(DownloadInto{handle, view}).buffer().data() == view.buffer().data());
  CHECK(own == std::vector<int32_t>(own.size(), 5));

  int32_t last = 0;
  rig.Must(ReadBytesInto{{.handle = handle, .offset = 199'996}, HostBuffer::Borrow(&last, 4)});
  CHECK(last == 5);
  REQUIRE_ERROR(rig.Call(DownloadInto{handle, Pattern(Quad())}), kInvalidArgument,
                "s32[250,200], but the destination is s32[4]");
}

TEST_CASE("every request refuses memory at a null address") {
  Rig rig;
  const HostBuffer null = HostBuffer::Borrow(nullptr, 4);
  const Literal view(Shape::Of<int32_t>(), null);
  const Handle handle = rig.Put(Literal::Scalar<int32_t>(1));
  REQUIRE_ERROR(rig.Call(Upload{{view}}), kInvalidArgument, "null address");
  REQUIRE_ERROR(rig.Call(DownloadInto{handle, view}), kInvalidArgument, "null address");
  REQUIRE_ERROR(rig.Call(WriteBytes{{handle}, null}), kInvalidArgument, "null address");
  REQUIRE_ERROR(rig.Call(ReadBytesInto{{handle}, null}), kInvalidArgument, "null address");
  REQUIRE_ERROR(rig.In(Enqueue{{view}}).Get(), kInvalidArgument, "null address");
  REQUIRE_ERROR(rig.In(EnqueueBytes{view.shape(), {null}}).Get(), kInvalidArgument, "null address");
}

TEST_CASE("pinned memory is counted, limited and not staged", "[local]") {
  Rig rig({.pinned_memory_limit = 300'000, .force_staging = true});
  {
    const Literal value = Pattern(Shape(kU8, {100'000}));
    const Literal up(value.shape(), rig.Must(AllocatePinned{100'000}));
    const Literal down(value.shape(), rig.Must(AllocatePinned{100'000}));
    std::ranges::copy(value.bytes(), up.buffer().data());
    const Handle handle = rig.Put(up);
    rig.Must(DownloadInto{handle, down});
    CHECK(down == value);
    const ReplicaStatistics statistics = rig.Must(GetStatistics()).replicas[0];
    CHECK(statistics.staging_bytes == 0);
    CHECK(statistics.pinned_memory.bytes_in_use == 200'000);
    REQUIRE_ERROR(rig.Call(AllocatePinned{100'001}), kResourceExhausted, "pinned host memory");
    rig.Must(Release{{handle}});
  }
  rig.AwaitNothingInUse();
}

TEST_CASE("a dynamic array has its elements at the front and its sizes behind") {
  Rig rig(TinyStaging());
  const Shape bounded = Shape(kF32, {4, 3}).WithDynamicDim(0);
  for (const int64_t rows : {0, 1, 4}) {
    const Literal value = Pattern(Shape(kF32, {rows, 3}));
    const Handle handle = rig.Must(Upload{{value}, bounded});
    CHECK(rig.Must(ReadShape{handle}) == value.shape());
    CHECK(rig.Get(handle) == value);
    std::vector<uint8_t> expected = ToVector(value.buffer());
    expected.resize(56);
    expected[48] = rows;
    expected[52] = 3;
    CHECK(rig.RawBytes(handle) == expected);
  }
  const Literal packed = Pattern(Shape(kS4, {3, 3}));
  CHECK(rig.Get(rig.Must(Upload{{packed}, Shape(kS4, {3, 5}).WithDynamicDim(1)})) == packed);
  REQUIRE_ERROR(rig.Call(Upload{{Pattern(Shape(kF32, {5, 3}))}, bounded}), kInvalidArgument,
                "f32[5,3] does not fit f32[<=4,3]");

  const Handle handle = rig.Must(Allocate{bounded});
  CHECK(rig.Must(ReadShape{handle}) == Shape(kF32, {0, 3}));
  rig.Must(WriteBytes{{.handle = handle, .offset = 48}, Bytes({5})});
  REQUIRE_ERROR(rig.Call(Download{handle}), kOutOfRange, "has size 5");
}

TEST_CASE("dynamic sizes are read when the pinned pool cannot hold them") {
  Rig rig({.force_staging = true});
  std::vector<Literal> values;
  std::vector<Shape> bounds;
  for (int leaf = 0; leaf < 1100; ++leaf) {
    // The first has too many dimensions for a slot, and the last find none free.
    std::vector<int64_t> dims(leaf == 0 ? 33 : 1, 1);
    dims[0] = 5;
    bounds.push_back(Shape(kU8, dims).WithDynamicDim(0));
    dims[0] = (leaf + 2) % 6;
    values.push_back(Pattern(Shape(kU8, dims)));
  }
  const Literal value = Literal::Tuple(values);
  CHECK(rig.Must(ReadShape{rig.Must(Upload{{value}, Shape::Tuple(bounds)})}) == value.shape());
}

TEST_CASE("the last byte of a buffer over 2 GiB arrives", "[large]") {
  Rig rig;
  constexpr int64_t kSize = (int64_t{1} << 31) + 5;
  Literal value = Unwrap(Literal::Uninitialized(Shape(kU8, {kSize})));
  value.mutable_data<uint8_t>().back() = 77;
  const Handle handle = rig.Must(Upload{.values = {value}, .reply = ReplyWhen::kDone});
  CHECK(ToVector(rig.Must(ReadBytes{{.handle = handle, .offset = kSize - 1}})) ==
        std::vector<uint8_t>{77});
  rig.Must(WriteBytes{{.handle = handle, .offset = kSize - 1}, Bytes({78})});
  value = rig.Get(handle);
  CHECK(value.data<uint8_t>().back() == 78);
  rig.Must(Release{{handle}});

  const Future<Handles> echo = rig.StartEcho(value.shape());
  RequireOk(rig.In(Enqueue{{std::move(value)}}).Get().status());
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items.at(0).data<uint8_t>().back() == 78);
}

TEST_CASE("bytes that the element type cannot hold are refused") {
  Rig rig;
  for (const ElementType type : {kPred, kS2, kU2, kS4, kU4}) {
    const Literal value = Literal::Tuple({Literal(Shape(type, {2}), Bytes({1, 0x38}))});
    REQUIRE_ERROR(rig.Call(Upload{.values = {value}}), kInvalidArgument,
                  "element 1 is the byte 0x38");
    REQUIRE_ERROR(rig.In(Enqueue{.items = {value}}).Get(), kInvalidArgument, "cannot hold");
  }
}

}  // namespace
}  // namespace chorus::testing
