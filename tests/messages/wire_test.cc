#include "chorus/messages/wire.h"

#include "tests/support/status.h"

namespace chorus::detail {
namespace {

Upload SampleUpload() {
  const Literal columns =
      testing::Unwrap(Literal::Array<float>({2, 2}, {1, 2, 3, 4})
                          .InLayoutOf(Shape::Of<float>({2, 2}).WithLayout({0, 1})));
  return {.values = {Literal::Tuple({columns, Literal::Token(), Literal()})},
          .shape = Shape::Of<float>({4, 2}).WithDynamicDim(0).WithMemorySpace(2),
          .memory = MemoryKind::kUnified,
          .tag = "weights",
          .reply = ReplyWhen::kDone,
          .control = {.ticket = Ticket::New()}};
}

TEST_CASE("a message arrives as it was sent") {
  const Upload sent = SampleUpload();
  Upload received;
  REQUIRE_OK(Decode(Encode(sent), received));
  CHECK((received.values == sent.values && received.values[0].shape() == sent.values[0].shape()));
  CHECK((received.shape == sent.shape && !received.replica && received.memory == sent.memory));
  CHECK((received.tag == "weights" && received.reply == ReplyWhen::kDone));
  CHECK((received.control.timeout == absl::InfiniteDuration() &&
         received.control.ticket == sent.control.ticket));

  Invoke invoke;
  REQUIRE_OK(Decode(
      Encode(Invoke{.arguments = {Handle{4}, Literal::Scalar(5)}, .fetch = {"loss", 1}}), invoke));
  CHECK(invoke.arguments == std::vector<Argument>{Handle{4}, Literal::Scalar(5)});
  CHECK(invoke.fetch == std::vector<ResultKey>{"loss", 1});

  OutfeedEnd end;
  REQUIRE_OK(Decode(Encode(OutfeedEnd{3, absl::AbortedError("why")}), end));
  REQUIRE_ERROR(end.status, kAborted, "why");
}

TEST_CASE("an invalid shape or buffer arrives with the same defect") {
  const Shape matrix = Shape::Of<float>({2, 3});
  for (const Shape& shape : {matrix.WithLayout({0, 0}), matrix.WithDynamicDim(-1),
                             Shape::Tuple({matrix.WithDynamicDim(2)}), Shape::Of<float>({-1})}) {
    EnqueueBytes received;
    const EnqueueBytes sent = {shape, {HostBuffer::Borrow(nullptr, 8)}};
    REQUIRE_OK(Decode(Encode(sent), received));
    const std::string defect(shape.Validate().message());
    REQUIRE_ERROR(received.shape.Validate(), kInvalidArgument, defect.substr(defect.rfind(':')));
    CHECK(received.leaves.at(0).Validate() == sent.leaves[0].Validate());
  }
}

TEST_CASE("truncated bytes are refused, and damaged ones never give a literal more than it has") {
  const std::string bytes = Encode(SampleUpload());
  for (size_t i = 0; i < bytes.size(); ++i) {
    Upload received;
    REQUIRE_ERROR(Decode(bytes.substr(0, i), received), kInvalidArgument, "malformed");
    std::string damaged = bytes;
    damaged[i] = static_cast<char>(~damaged[i]);
    if (!Decode(damaged, received).ok()) continue;
    for (const Literal& leaf : received.values.at(0).Leaves()) {
      REQUIRE((!leaf.Validate().ok() || leaf.buffer().size() == leaf.shape().host_bytes()));
    }
  }
}

}  // namespace
}  // namespace chorus::detail
