#pragma once

// The encoding of messages between processes. It is not a stored format: both sides must have the
// same kProtocolVersion.

#include <absl/status/status.h>

#include <string>
#include <string_view>

#include "chorus/messages/requests.h"

// clang-format off
#define CHORUS_FOR_EACH_WIRE_MESSAGE(X) \
  X(Execute) X(Release) X(Await) X(Upload) X(Download) X(Deconstruct) X(Allocate) \
  X(ReadShape) X(WriteBytes) X(ReadBytes) X(CopyBytes) X(Advise) X(RunOverFeeds) \
  X(LoadProgram) X(LoadKernel) X(Unload) X(Cancel) X(GetStatistics) X(StartTrace) \
  X(StopTrace) X(ResetDevice) X(Shutdown) X(Enqueue) X(EnqueueBytes) X(Close) X(Discard) \
  X(Dequeue) X(Grant) X(Unsubscribe) X(OutfeedItems) X(OutfeedEnd) X(Done) X(Handle) \
  X(Handles) X(Program) X(Literal) X(HostBuffer) X(Shape) X(Items) X(Statistics) X(Trace) \
  X(ProgramId) X(Ticket)
// clang-format on

namespace chorus::detail {

inline constexpr int kProtocolVersion = 1;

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
