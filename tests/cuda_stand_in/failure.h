#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

namespace chorus::stand_in {

/// Ends a call or a queued command with a CUresult.
struct Failure {
  int result;
  /// The rule that the caller broke; empty if a correct program could get this result too.
  std::string violation;
};

inline void Append(std::string& text, std::string_view piece) { text += piece; }
inline void Append(std::string& text, int64_t number) { text += std::to_string(number); }

template <class... Pieces>
std::string Text(const Pieces&... pieces) {
  std::string text;
  (Append(text, pieces), ...);
  return text;
}

/// Throws a violation, as CUDA_ERROR_INVALID_VALUE, unless `holds`.
inline void Require(bool holds, const char* violation) {
  if (!holds) throw Failure{1, violation};
}

}  // namespace chorus::stand_in
