#pragma once

// Recognises the files that are commonly mistaken for HLO text.

#include <absl/status/status.h>

#include <string_view>

namespace chorus::hlo {

/// InvalidArgument, with what `text` is and how to export HLO, if it is plainly something else.
absl::Status CheckFormat(std::string_view text);

}  // namespace chorus::hlo
