#include "chorus/messages/wire.h"

#include "chorus/messages/codec.h"
#include "chorus/messages/wire_types.h"

namespace chorus::detail {

template <WireMessage T>
std::string Encode(const T& message) {
  Writer writer;
  writer(message);
  return writer.Take();
}

template <WireMessage T>
absl::Status Decode(std::string_view bytes, T& message) {
  Reader reader(bytes);
  reader(message);
  return reader.Finish();
}

#define CHORUS_INSTANTIATE(T)               \
  template std::string Encode<T>(const T&); \
  template absl::Status Decode<T>(std::string_view, T&);
CHORUS_FOR_EACH_WIRE_MESSAGE(CHORUS_INSTANTIATE)

}  // namespace chorus::detail
