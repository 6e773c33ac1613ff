// Host replicas have one copy of a large value between them, until one of them writes it.

#include <cstring>

#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

constexpr int64_t kSize = 1 << 20;

const void* AddressOf(Rig& rig, Handle handle, int replica) {
  return rig.Must(Resolve{handle, replica}).buffers[0].leaves[0].address;
}

Literal WithFirstByte(Literal value, uint8_t byte) {
  value.mutable_data<uint8_t>()[0] = byte;
  return value;
}

TEST_CASE("host replicas share an upload or a copy, and each counts it", "[local]") {
  Rig rig({.replicas = 3});
  Literal sent = Block(kSize);
  const std::span<uint8_t> bytes = sent.mutable_data<uint8_t>();
  const Handle uploaded = rig.Must(Upload{.values = {sent}, .reply = ReplyWhen::kDone});
  bytes[0] ^= 1;
  const Handle copied =
      rig.Must(CopyValue{rig.Must(Upload{.values = {Block(kSize)}, .replica = 1})});
  for (const Handle handle : {uploaded, copied}) {
    CHECK(rig.Get(handle, 2) == Block(kSize));
    CHECK((AddressOf(rig, handle, 0) == AddressOf(rig, handle, 2)) == rig.on_host());
  }
  for (int replica = 0; replica < 3; ++replica)
    CHECK(rig.Memory(replica).bytes_in_use == 2 * kSize);
}

TEST_CASE("a lease of a shared value keeps its contents when it is registered again", "[local]") {
  Rig rig({.replicas = 2});
  if (!rig.on_host()) return;
  const Literal block = WithFirstByte(Block(kSize), 7);
  const Handle value = rig.Put(block);
  Lease lease = rig.Must(Resolve{value, 0});
  lease.buffers[0].await_ready = [](void* /*stream*/) { return absl::OkStatus(); };
  rig.Must(Await{{rig.Must(Register{lease.buffers})}});
  rig.Must(WriteBytes{{value, 1}, Bytes({42})});
  CHECK(*static_cast<const uint8_t*>(lease.buffers[0].leaves[0].address) == 7);
}

TEST_CASE("a host replica keeps the memory of a literal that nothing else has", "[local]") {
  Rig rig;
  Upload upload;
  const void* const address = upload.values.emplace_back(Block(kSize)).buffer().data();
  const Handle kept = rig.Must(std::move(upload));
  CHECK((AddressOf(rig, kept, 0) == address) == rig.on_host());
}

TEST_CASE("a write to a shared value changes one replica, within a limit that fits one copy") {
  const bool by_copy = GENERATE(false, true);
  const int writer = GENERATE(0, 1);
  Rig rig({.replicas = 2, .memory_limit = kSize + 1024});
  Handle value = rig.Must(
      Upload{.values = {Block(kSize)}, .replicas = by_copy ? std::vector{0} : std::vector{0, 1}});
  if (by_copy) rig.Must(Release{{std::exchange(value, rig.Must(CopyValue{value}))}});
  rig.Must(WriteBytes{{value, writer}, Bytes({42})});
  CHECK(rig.Get(value, writer) == WithFirstByte(Block(kSize), 42));
  CHECK(rig.Get(value, 1 - writer) == Block(kSize));
  rig.Must(ResetDevice{writer});
  rig.Must(WriteBytes{{value, 1 - writer}, Bytes({43})});
  CHECK(rig.Get(value, 1 - writer) == WithFirstByte(Block(kSize), 43));
}

TEST_CASE("a donation or a lease for writing of a shared value changes one replica", "[local]") {
  const bool brief = GENERATE(false, true);
  Rig rig({.replicas = 3, .kernels = {{"mark", [](const KernelCall& call) {
                                         call.outputs[0].as<uint8_t>()[0] = 42;
                                         return absl::OkStatus();
                                       }}}});
  if (!rig.on_host()) return;
  const Literal block = Block(kSize);
  const Handle value = rig.Put(block);
  const ProgramId mark =
      rig.Must(LoadKernel{"mark", {block.shape()}, block.shape(), {{0, 0}}, "", brief}).id;
  rig.Must(Execute{
      .program = mark, .arguments = {value}, .replicas = {0}, .donations = {Donation::kUpdate}});
  const Lease lease = rig.Must(Resolve{.handle = value, .replica = 1, .for_writing = true});
  std::memset(lease.buffers[0].leaves[0].address, 43, 1);
  CHECK(rig.Get(value, 0) == WithFirstByte(block, 42));
  CHECK(rig.Get(value, 1) == WithFirstByte(block, 43));
  CHECK(rig.Get(value, 2) == block);
}

}  // namespace
}  // namespace chorus::testing
