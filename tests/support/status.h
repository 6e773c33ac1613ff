#pragma once

#include <string>
#include <string_view>
#include <utility>
#include "tests/support/catch.h"

#include "chorus/runtime/core/status.h"

namespace chorus::testing {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }
template <class T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

inline void RequireOk(const absl::Status& status) { REQUIRE(status.ToString() == "OK"); }

/// The value of `result`; an error fails the test with its message.
template <class T>
T Unwrap(absl::StatusOr<T> result) {
  RequireOk(result.status());
  return *std::move(result);
}

/// Empty if `status` has `code` and mentions `text`, and otherwise what it is instead.
inline std::string Mismatch(const absl::Status& status, absl::StatusCode code,
                            std::string_view text) {
  const bool matches =
      status.code() == code && std::string(status.message()).find(text) != std::string::npos;
  return matches ? "" : status.ToString();
}

}  // namespace chorus::testing

#define REQUIRE_OK(...) REQUIRE(::chorus::testing::StatusOf(__VA_ARGS__).ToString() == "OK")

/// REQUIRE_ERROR(result, kNotFound, "part of the message")
#define REQUIRE_ERROR(result, code, text)                                                          \
  REQUIRE(::chorus::testing::Mismatch(::chorus::testing::StatusOf(result), absl::StatusCode::code, \
                                      text) == "")
