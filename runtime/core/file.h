#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

namespace chorus {

/// The whole of a file or pipe. Errors name the path; one over `max_bytes` is ResourceExhausted.
absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes = int64_t{4} << 30);

/// Replaces `path` with the concatenated `parts`, so that readers see all of them or none.
/// The file keeps its permissions. A symbolic link stays, and what it leads to is replaced.
absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts);

}  // namespace chorus
