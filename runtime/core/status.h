#pragma once

// Making errors, and returning early with them.

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <absl/strings/str_cat.h>

#include <string_view>
#include <utility>

#define CHORUS_RETURN_IF_ERROR(...)                                                            \
  do {                                                                                         \
    if (absl::Status chorus_status = (__VA_ARGS__); !chorus_status.ok()) return chorus_status; \
  } while (false)

#define CHORUS_CONCAT_INNER(a, b) a##b
#define CHORUS_CONCAT(a, b) CHORUS_CONCAT_INNER(a, b)
#define CHORUS_ASSIGN_OR_RETURN_INNER(result, target, ...) \
  auto result = (__VA_ARGS__);                             \
  if (!result.ok()) return std::move(result).status();     \
  target = *std::move(result)
#define CHORUS_ASSIGN_OR_RETURN(target, ...) \
  CHORUS_ASSIGN_OR_RETURN_INNER(CHORUS_CONCAT(chorus_result_, __LINE__), target, __VA_ARGS__)

namespace chorus {
namespace status_internal {

// Debian's Abseil has a string_view of its own, which std::string_view does not convert to.
inline absl::string_view Piece(std::string_view text) { return {text.data(), text.size()}; }
template <class T>
  requires(!std::is_same_v<T, std::string_view>)
const T& Piece(const T& value) {
  return value;
}

}  // namespace status_internal

/// absl::StrCat, also for std::string_view.
template <class... Pieces>
std::string Cat(const Pieces&... pieces) {
  return absl::StrCat(status_internal::Piece(pieces)...);
}

#define CHORUS_DEFINE_ERROR(Code)                                   \
  template <class... Pieces>                                        \
  [[gnu::cold]] absl::Status Code(const Pieces&... pieces) {        \
    return absl::Status(absl::StatusCode::k##Code, Cat(pieces...)); \
  }
CHORUS_DEFINE_ERROR(Aborted)
CHORUS_DEFINE_ERROR(AlreadyExists)
CHORUS_DEFINE_ERROR(Cancelled)
CHORUS_DEFINE_ERROR(DataLoss)
CHORUS_DEFINE_ERROR(DeadlineExceeded)
CHORUS_DEFINE_ERROR(FailedPrecondition)
CHORUS_DEFINE_ERROR(Internal)
CHORUS_DEFINE_ERROR(InvalidArgument)
CHORUS_DEFINE_ERROR(NotFound)
CHORUS_DEFINE_ERROR(OutOfRange)
CHORUS_DEFINE_ERROR(PermissionDenied)
CHORUS_DEFINE_ERROR(ResourceExhausted)
CHORUS_DEFINE_ERROR(Unavailable)
CHORUS_DEFINE_ERROR(Unimplemented)
#undef CHORUS_DEFINE_ERROR

/// `status` with "context: " before its message. OK stays OK.
template <class... Pieces>
absl::Status WithContext(const absl::Status& status, const Pieces&... context) {
  if (status.ok()) return status;
  return absl::Status(status.code(), Cat(context..., ": ", status.message()));
}

}  // namespace chorus
