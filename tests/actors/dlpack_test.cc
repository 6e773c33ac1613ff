#include "chorus/actors/dlpack.h"

#include <dlpack/dlpack.h>

#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

struct Tensor {
  Tensor() {
    managed.dl_tensor = {values.data(),  {kDLCPU, 0},  2, {kDLFloat, 32, 1}, dims.data(),
                         strides.data(), sizeof(float)};
    managed.manager_ctx = this;
    managed.deleter = [](DLManagedTensor* self) {
      ++static_cast<Tensor*>(self->manager_ctx)->deletions;
    };
  }

  std::array<float, 7> values = {0, 1, 2, 3, 4, 5, 6};
  std::array<int64_t, 2> dims = {2, 3};
  std::array<int64_t, 2> strides = {3, 1};
  DLManagedTensor managed = {};
  std::atomic<int> deletions = 0;
};

TEST_CASE("a tensor is imported and exported without a copy, after its producer is done") {
  Tensor tensor;
  Rig rig;
  const Cancellation never;
  ShapedBuffer buffer = Unwrap(FromDlpack(&tensor.managed, 0));
  buffer.await_ready = [&](void* /*stream*/) { return rig.gate().Pass(never); };
  const Handle handle = rig.Must(Register{{std::move(buffer)}});
  const Future<Literal> download = rig.client().Send(Download{handle});
  tensor.values[6] = 60;
  rig.gate().Open();
  CHECK(Unwrap(download.Get()) == Literal::Array<float>({2, 3}, {1, 2, 3, 4, 5, 60}));

  DLManagedTensor* const exported = Unwrap(ToDlpack(rig.Must(Resolve{handle}).buffers.at(0)));
  rig.Must(Release{{handle}});
  const DLTensor& view = exported->dl_tensor;
  CHECK(view.data == &tensor.values[1]);
  CHECK(view.device.device_type == kDLCPU);
  CHECK(std::vector(view.shape, view.shape + view.ndim) == std::vector<int64_t>{2, 3});
  CHECK((view.dtype.code == kDLFloat && view.dtype.bits == 32));
  CHECK(tensor.deletions == 0);
  exported->deleter(exported);
  rig.AwaitStatistics([&](const Statistics&) { return tensor.deletions == 1; });
}

TEST_CASE("what DLPack and Chorus cannot share is refused, and stays the caller's") {
  Tensor tensor;
  Rig rig;
  tensor.strides = {1, 2};
  REQUIRE_ERROR(FromDlpack(&tensor.managed, 0), kInvalidArgument, "contiguous");
  tensor.managed.dl_tensor.strides = nullptr;
  tensor.managed.dl_tensor.dtype.lanes = 4;
  REQUIRE_ERROR(FromDlpack(&tensor.managed, 0), kUnimplemented, "4 lanes");
  CHECK(tensor.deletions == 0);

  tensor.managed.dl_tensor.dtype.lanes = 1;
  tensor.managed.dl_tensor.device = {kDLCUDA, 1};
  REQUIRE_ERROR(rig.Call(Register{{Unwrap(FromDlpack(&tensor.managed, 0))}}), kInvalidArgument,
                "on cuda:1, but replica 0 is on host:0");
  REQUIRE_ERROR(ToDlpack(rig.Must(Resolve{rig.Put(Literal())}).buffers[0]), kInvalidArgument,
                "one array");
  REQUIRE_ERROR(ToDlpack(rig.Must(Resolve{rig.Put(Pattern(Shape(ElementType::kS4)))}).buffers[0]),
                kUnimplemented, "s4");
}

}  // namespace
}  // namespace chorus::testing
