#pragma once

// Not installed.

#include <absl/status/status.h>

#include <string_view>

#include "chorus/runtime/core/status.h"

namespace chorus {

/// InvalidArgument if `start` begins the small text that Git LFS leaves in place of a file.
inline absl::Status RefuseLfsPointer(std::string_view start) {
  if (!start.starts_with("version https://git-lfs.github.com/spec/")) return absl::OkStatus();
  return InvalidArgument(
      "this is a Git LFS pointer, not the file that it stands for; install Git LFS and run `git "
      "lfs pull` in its repository");
}

}  // namespace chorus
