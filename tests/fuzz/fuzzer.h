#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace chorus::fuzz {

/// Each target defines this. It aborts on a finding.
void Try(std::string_view input);

inline void Require(bool condition, const char* promise) {
  if (condition) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

inline void Require(const absl::Status& status) { Require(status.ok(), status.ToString().c_str()); }

}  // namespace chorus::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chorus::fuzz::Try({reinterpret_cast<const char*>(data), size});
  return 0;
}
