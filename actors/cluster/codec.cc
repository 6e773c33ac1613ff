// Copies the protocol's structs to the messages of worker.proto and back, field by field.

#include <worker.pb.h>

#include "chorus/actors/cluster/protocol.h"
#include "chorus/messages/fields.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cluster {
namespace {

using google::protobuf::FieldDescriptor;
using Proto = google::protobuf::Message;

template <class T>
concept Text = std::is_same_v<T, std::string>;
template <class T>
concept Repeated = std::ranges::range<T> && !Text<T>;
template <class T>
concept Nullable = requires(T value) { value.reset(); };
template <class T>
concept Variant = requires(T value) { value.valueless_by_exception(); };

// Calls `visit` on each field that travels, with its place in the schema.
template <class T, class Visit>
void ForEachField(const Proto& proto, T& value, const Visit& visit) {
  if constexpr (Repeated<std::remove_const_t<T>>) {
    visit(proto.GetDescriptor()->field(0), value);
  } else {
    int index = 0;
    detail::VisitFields(value, [&]<class Field>(Field& field) {
      if constexpr (!requires { Field::kLocal; })
        visit(proto.GetDescriptor()->field(index++), field);
    });
  }
}

struct Writer {
  template <class T>
  void Fill(Proto& proto, const T& value) {
    if constexpr (Variant<T>) {
      const FieldDescriptor* const field = proto.GetDescriptor()->field(value.index());
      std::visit([&](const auto& content) { Put(proto, field, content); }, value);
    } else {
      ForEachField(proto, value, [&](auto* field, auto& part) { Put(proto, field, part); });
    }
  }

  template <class T>
  void Put(Proto& proto, const FieldDescriptor* field, const T& value, bool element = false) {
    const auto& access = *proto.GetReflection();
    if constexpr (detail::Number<T>) {
      const auto number = static_cast<int64_t>(value);
      element ? access.AddInt64(&proto, field, number) : access.SetInt64(&proto, field, number);
    } else if constexpr (Text<T>) {
      element ? access.AddString(&proto, field, value) : access.SetString(&proto, field, value);
    } else if constexpr (std::is_same_v<T, HostBuffer>) {
      if (value.size() > 0) frame.push_back(value);
      Put(proto, field, value.size() > 0 ? frame.size() : 0, element);
    } else if constexpr (detail::Opaque<T>) {
      Put(proto, field, detail::ToPlain(value), element);
    } else if constexpr (Nullable<T>) {
      if (value) Put(proto, field, *value);
    } else {
      if constexpr (Repeated<T>) {
        for (size_t i = 0; !element && i < value.size(); ++i) Put(proto, field, value[i], true);
        if (!element) return;
      }
      Proto& inner =
          element ? *access.AddMessage(&proto, field) : *access.MutableMessage(&proto, field);
      // A shape that nests further is invalid either way, and the parser would refuse the message.
      if (++depth < Shape::kMaxNesting + 16) Fill(inner, value);
      --depth;
    }
  }

  Frame frame;
  int depth = 0;
};

struct Reader {
  template <class... Ts>
  void Extract(const Proto& proto, std::variant<Ts...>& value) {
    const FieldDescriptor* const field =
        proto.GetReflection()->GetOneofFieldDescriptor(proto, proto.GetDescriptor()->oneof_decl(0));
    int left = field != nullptr ? field->index() : -1;
    if (!((left-- == 0 && (Get(proto, field, value.template emplace<Ts>()), true)) || ...))
      status = Unimplemented("its ", proto.GetDescriptor()->name(), " is of an unknown kind");
  }
  template <class T>
  void Extract(const Proto& proto, T& value) {
    ForEachField(proto, value, [&](auto* field, auto& part) { Get(proto, field, part); });
  }

  // `at` is the place in a repeated field.
  template <class T>
  void Get(const Proto& proto, const FieldDescriptor* field, T& value, int at = -1) {
    const auto& access = *proto.GetReflection();
    if constexpr (detail::Number<T>) {
      value = static_cast<T>(at < 0 ? access.GetInt64(proto, field)
                                    : access.GetRepeatedInt64(proto, field, at));
    } else if constexpr (Text<T>) {
      value = at < 0 ? access.GetString(proto, field) : access.GetRepeatedString(proto, field, at);
    } else if constexpr (std::is_same_v<T, HostBuffer>) {
      size_t place = 0;
      Get(proto, field, place, at);
      if (place >= frame.size()) status = InvalidArgument("a buffer is missing");
      if (place > 0 && status.ok()) value = frame[place - 1];
    } else if constexpr (detail::Opaque<T>) {
      decltype(detail::ToPlain(value)) plain;
      Get(proto, field, plain, at);
      detail::FromPlain(std::move(plain), value);
    } else if constexpr (requires { value.emplace(); }) {
      if (access.HasField(proto, field)) Get(proto, field, value.emplace());
    } else if constexpr (Nullable<T>) {
      if (access.HasField(proto, field))
        Get(proto, field, *(value = std::make_shared<typename T::element_type>()));
    } else {
      if constexpr (Repeated<T>) {
        const size_t size = at < 0 ? access.FieldSize(proto, field) : 0;
        if constexpr (requires { value.resize(size); }) value.resize(size);
        for (size_t i = 0; i < std::min(size, value.size()); ++i) Get(proto, field, value[i], i);
        if (at < 0) return;
      }
      Extract(
          at < 0 ? access.GetMessage(proto, field) : access.GetRepeatedMessage(proto, field, at),
          value);
    }
  }

  const Frame& frame;
  absl::Status status;
};

}  // namespace

v1::Hello SchemaOf(const Hello&);
v1::Welcome SchemaOf(const Welcome&);
v1::ToWorker SchemaOf(const ToWorker&);
v1::ToService SchemaOf(const ToService&);

template <class Message>
Frame Encode(const Message& message) {
  decltype(SchemaOf(message)) proto;
  Writer writer;
  writer.Fill(proto, message);
  const auto fields = std::make_shared<std::string>(proto.SerializeAsString());
  writer.frame.emplace_back(fields, std::as_writable_bytes(std::span(*fields)));
  return std::move(writer.frame);
}

template <class Message>
absl::StatusOr<Message> Decode(const Frame& frame) {
  Message message;
  decltype(SchemaOf(message)) proto;
  if (!proto.ParseFromArray(frame.back().data(), static_cast<int>(frame.back().size())))
    return InvalidArgument("malformed message: it is no ", proto.GetDescriptor()->full_name());
  Reader reader = {frame};
  reader.Extract(proto, message);
  CHORUS_RETURN_IF_ERROR(WithContext(reader.status, "malformed message"));
  return message;
}

#define CHORUS_INSTANTIATE(T)      \
  template Frame Encode(const T&); \
  template absl::StatusOr<T> Decode(const Frame&);
CHORUS_INSTANTIATE(Hello)
CHORUS_INSTANTIATE(Welcome)
CHORUS_INSTANTIATE(ToWorker)
CHORUS_INSTANTIATE(ToService)

}  // namespace chorus::cluster
