#include "chorus/messages/wire.h"

#include <caf/binary_deserializer.hpp>
#include <caf/binary_serializer.hpp>

#include "chorus/messages/fields.h"
#include "chorus/messages/wire_types.h"
#include "chorus/runtime/core/status.h"

namespace chorus::detail {
namespace {

// Takes a message apart into the numbers and strings that CAF knows, in either direction.
template <class Archive>
struct Walk {
  static constexpr bool kLoads = Archive::writes_state;

  template <class T>
  void operator()(T& value) {
    if (failed || (failed = ++depth > 4 * Shape::kMaxNesting && kLoads)) return;
    if constexpr (Number<T> || std::is_same_v<T, std::string>) {
      failed = static_cast<bool>(archive.apply(value));
    } else if constexpr (std::is_same_v<T, HostBuffer>) {
      // An unsound buffer arrives as one, of the same size.
      int64_t unsound = value.Validate().ok() ? 0 : value.size();
      std::string bytes(
          std::string_view(reinterpret_cast<char*>(value.data()), value.size() - unsound));
      (*this)(unsound);
      (*this)(bytes);
      if (kLoads) value = HostBuffer::CopyOf(std::as_bytes(std::span(bytes))).value_or(value);
      if (kLoads && unsound != 0) value = HostBuffer::Borrow(nullptr, unsound);
    } else if constexpr (Opaque<T>) {
      auto plain = ToPlain(value);
      (*this)(plain);
      if (kLoads) FromPlain(std::move(plain), value);
    } else if constexpr (requires { value.has_value(); }) {
      bool present = value.has_value();
      (*this)(present);
      if (present) (*this)(kLoads ? value.emplace() : *value);
    } else if constexpr (requires { value.index(); }) {
      static_assert(std::variant_size_v<T> == 2);
      bool second = value.index() == 1;
      (*this)(second);
      if (kLoads && second) value.template emplace<1>();
      std::visit(*this, value);
    } else if constexpr (requires { value.emplace_back(); }) {
      uint64_t size = value.size();
      (*this)(size);
      for (uint64_t i = 0; i < size && !failed; ++i)
        (*this)(kLoads ? value.emplace_back() : value[i]);
    } else {
      VisitFields(value, *this);
    }
    --depth;
  }

  Archive& archive;
  int depth = 0;
  bool failed = false;
};

}  // namespace

template <WireMessage T>
std::string Encode(const T& message) {
  std::vector<char> bytes;
  caf::binary_serializer archive(nullptr, bytes);
  Walk<caf::serializer>{archive}(const_cast<T&>(message));
  return {bytes.begin(), bytes.end()};
}

template <WireMessage T>
absl::Status Decode(std::string_view bytes, T& message) {
  caf::binary_deserializer archive(nullptr, bytes.data(), bytes.size());
  Walk<caf::deserializer> walk = {archive};
  walk(message = T());
  return walk.failed || archive.remaining() > 0 ? InvalidArgument("malformed message")
                                                : absl::OkStatus();
}

#define CHORUS_INSTANTIATE(T)               \
  template std::string Encode<T>(const T&); \
  template absl::Status Decode<T>(std::string_view, T&);
CHORUS_FOR_EACH_WIRE_MESSAGE(CHORUS_INSTANTIATE)

}  // namespace chorus::detail
