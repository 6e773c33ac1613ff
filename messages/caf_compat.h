#pragma once

// Everything in the protocol that depends on CAF's version, which is 0.17.

#include <caf/actor_addr.hpp>
#include <caf/error.hpp>
#include <caf/meta/type_name.hpp>
#include <caf/replies_to.hpp>
#include <caf/typed_actor.hpp>
#include <string>
#include <type_traits>

#include "chorus/messages/wire.h"

namespace chorus {

/// The status that an error from Chorus carries. CAF's own errors get the nearest code.
absl::Status ToStatus(const caf::error& error);
caf::error ToError(const absl::Status& status);

namespace detail {

template <class Request>
using Signature =
    std::conditional_t<std::is_void_v<typename Request::Reply>, caf::reacts_to<Request>,
                       typename caf::replies_to<Request>::template with<typename Request::Reply>>;

/// The typed actor that answers each request with its Reply.
template <class... Requests>
using Interface = caf::typed_actor<Signature<Requests>...>;

template <class Inspector>
constexpr bool kSerializes = !std::is_void_v<typename Inspector::result_type>;

/// Refuses to serialize, where CAF's own marker for local types would send an empty value.
template <class Inspector>
typename Inspector::result_type InspectLocal(Inspector& inspector) {
  if constexpr (kSerializes<Inspector>) {
    return caf::sec::unknown_type;
  } else {
    return inspector(caf::meta::type_name("chorus message"));
  }
}

}  // namespace detail

/// Lets CAF serialize Chorus's types, also within the application's own messages.
template <class Inspector, detail::Message T>
typename Inspector::result_type inspect(Inspector& inspector, T& message) {
  if constexpr (!detail::WireMessage<T> || !detail::kSerializes<Inspector>) {
    return detail::InspectLocal(inspector);
  } else if constexpr (Inspector::reads_state) {
    std::string bytes = detail::Encode(message);
    return inspector(bytes);
  } else {
    std::string bytes;
    if (auto error = inspector(bytes)) return error;
    if (!detail::Decode(bytes, message).ok()) return caf::sec::invalid_argument;
    return {};
  }
}

}  // namespace chorus
