#pragma once

// The encoding of messages between processes. It is not a stored format: both sides must have the
// same kProtocolVersion.

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "chorus/messages/requests.h"

namespace chorus::detail {

inline constexpr int kProtocolVersion = 2;

template <class T>
concept Message =
    ServiceRequests::kHas<T> || InfeedRequests::kHas<T> || OutfeedRequests::kHas<T> ||
    Replies::kHas<T> ||
    TypeList<Grant, Unsubscribe, OutfeedItems, OutfeedEnd, ProgramId, Ticket>::kHas<T>;

template <class T>
concept WireMessage = Message<T> && (!LocalTypes::kHas<T>);

template <WireMessage T>
std::string Encode(const T& message);

/// InvalidArgument for bytes that Encode cannot have made. Allocates in proportion to `bytes`.
template <WireMessage T>
absl::Status Decode(std::string_view bytes, T& message);

}  // namespace chorus::detail
