#pragma once

#include <absl/status/status.h>

#include <string>

namespace chorus::cli {

struct PackFlags {
  std::string file;
  /// 0 for the default budget, which counts work and so gives the same packing every time.
  double seconds = 0;
  /// Empty for standard output.
  std::string output;
};

/// `chorus pack`: adds offsets to a table of lifetimes and sizes.
absl::Status RunPack(const PackFlags& flags);

}  // namespace chorus::cli
