#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string_view>
#include <vector>

namespace demo {

/// Cuts text into the matches of a regular expression that leaves nothing unmatched.
class Splitter {
 public:
  static absl::StatusOr<Splitter> Compile(std::string_view pattern);
  /// InvalidArgument unless `text` is UTF-8.
  absl::StatusOr<std::vector<std::string_view>> Split(std::string_view text) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace demo
