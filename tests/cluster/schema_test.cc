// The protocol's structs against worker.proto.

#include <google/protobuf/text_format.h>
#include <worker.pb.h>

#include <set>

#include "chorus/actors/cluster/protocol.h"
#include "chorus/messages/fields.h"
#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

using namespace cluster;  // NOLINT(google-build-using-namespace)
using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;

template <class T>
void CheckField(const FieldDescriptor& field, bool element = false);

template <class... Ts>
void CheckMessage(const Descriptor& schema, std::variant<Ts...>& /*value*/) {
  REQUIRE((schema.real_oneof_decl_count() == 1 && schema.field_count() == sizeof...(Ts)));
  int index = 0;
  (CheckField<Ts>(*schema.field(index++)), ...);
}

template <class T>
void CheckMessage(const Descriptor& schema, T& value) {
  static std::set<const Descriptor*> checked;
  if (!checked.insert(&schema).second) return;
  int index = 0;
  const auto check = [&]<class Field>(Field& /*field*/) {
    if constexpr (!requires { Field::kLocal; }) {
      REQUIRE(index < schema.field_count());
      CheckField<Field>(*schema.field(index++));
    }
  };
  if constexpr (std::ranges::range<T>) {
    check(value);
  } else {
    detail::VisitFields(value, check);
  }
  REQUIRE(index == schema.field_count());
}

template <class T>
void CheckField(const FieldDescriptor& field, bool element) {
  INFO(field.full_name());
  T value = {};
  if constexpr (detail::Opaque<T>) {
    return CheckField<decltype(detail::ToPlain(value))>(field, element);
  } else if constexpr (requires { value.reset(); }) {
    REQUIRE(field.has_presence());
    return CheckField<std::remove_cvref_t<decltype(*value)>>(field);
  } else if constexpr (std::is_same_v<T, std::string>) {
    REQUIRE(field.type() == FieldDescriptor::TYPE_BYTES);
  } else if constexpr (detail::Number<T> || std::is_same_v<T, HostBuffer>) {
    REQUIRE(field.type() == FieldDescriptor::TYPE_INT64);
  } else {
    if constexpr (std::ranges::range<T>) {
      if (!element) return CheckField<typename T::value_type>(field, /*element=*/true);
    }
    REQUIRE(field.message_type() != nullptr);
    CheckMessage(*field.message_type(), value);
  }
  REQUIRE(field.is_repeated() == element);
}

TEST_CASE("every field of the protocol is in the schema, with its type") {
  std::tuple<Hello, Welcome, ToWorker, ToService> values;
  CheckMessage(*v1::Hello::descriptor(), std::get<0>(values));
  CheckMessage(*v1::Welcome::descriptor(), std::get<1>(values));
  CheckMessage(*v1::ToWorker::descriptor(), std::get<2>(values));
  CheckMessage(*v1::ToService::descriptor(), std::get<3>(values));
}

TEST_CASE("a command means what the schema says, also among a newer peer's fields") {
  const command::Command upload = {.request = 1,
                                   .client = 2,
                                   .priority = -3,
                                   .creates = {{4, MemoryKind::kUnified, 8}},
                                   .outputs = {4},
                                   .operation = command::Upload{Shape::Of<float>({2})},
                                   .payload = std::make_shared<command::Payload>(
                                       command::Payload{Literal::Vector<float>({5, 6})})};
  Frame frame =
      Encode(ToWorker(command::Orders{7, {9}, {std::make_shared<command::Command>(upload)}}));
  v1::ToWorker proto;
  REQUIRE(proto.ParseFromArray(frame.back().data(), frame.back().size()));
  // Enumerations travel as their numbers, so those must never change either.
  CHECK(proto.ShortDebugString() ==
        "orders { replica: 7 frees: 9 orders { command { request: 1 client: 2 priority: -3 "
        "creates { id: 4 kind: 2 size: 8 } outputs: 4 "
        "operation { upload { shape { type: 18 dims: 2 minor_to_major: 0 } } } "
        "payload { value { shape { type: 18 dims: 2 minor_to_major: 0 } buffer: 1 } } } } }");

  v1::Command& sent = *proto.mutable_orders()->mutable_orders(0)->mutable_command();
  v1::Command::GetReflection()->MutableUnknownFields(&sent)->AddLengthDelimited(99,
                                                                                "from the future");
  sent.clear_priority();
  const std::string bytes = proto.SerializeAsString();
  frame.back() = Unwrap(HostBuffer::CopyOf(std::as_bytes(std::span(bytes))));
  const auto orders = std::get<command::Orders>(Unwrap(Decode<ToWorker>(frame)));
  const command::Command& received = *std::get<command::CommandPtr>(orders.orders.at(0));
  CHECK((received.client == 2 && received.priority == 0));
  CHECK(received.payload->value == upload.payload->value);
}

TEST_CASE("a shape that nests too deeply arrives as an invalid one") {
  Shape shape;
  for (int depth = 0; depth < 500; ++depth) shape = Shape::Tuple({shape});
  const auto order = std::get<Load>(
      Unwrap(Decode<ToWorker>(Encode(ToWorker(Load{{}, {1}, LoadKernel{.result = shape}})))));
  REQUIRE_ERROR(std::get<LoadKernel>(order.source).result.Validate(), kInvalidArgument, "nest");
}

}  // namespace
}  // namespace chorus::testing
