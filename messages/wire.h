#pragma once

// The bytes that CAF sends for a message, when an application's own actors are in several
// processes. It is not a stored format: both sides must have the same release of Chorus.

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "chorus/messages/requests.h"

namespace chorus::detail {

template <class T>
concept Message =
    ServiceRequests::kHas<T> || InfeedRequests::kHas<T> || OutfeedRequests::kHas<T> ||
    Replies::kHas<T> ||
    TypeList<Grant, Unsubscribe, OutfeedItems, OutfeedEnd, ProgramId, Ticket>::kHas<T>;

template <class T>
concept WireMessage = Message<T> && (!LocalTypes::kHas<T>);

template <WireMessage T>
std::string Encode(const T& message);

/// InvalidArgument for bytes that Encode cannot have made.
template <WireMessage T>
absl::Status Decode(std::string_view bytes, T& message);

}  // namespace chorus::detail
