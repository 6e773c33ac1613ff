#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <string>

#include "chorus/runtime/core/literal.h"

namespace chorus {

/// The arrays of a safetensors file. It is mapped, not read, so only the arrays that are used take
/// memory; it must not shrink while one of them lives. Writing to an array leaves the file as it
/// is.
class Safetensors {
 public:
  /// InvalidArgument for a damaged or truncated file. Errors name the path.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  /// NotFound, with some of the names that the file does have.
  absl::StatusOr<Literal> Get(const std::string& name) const;
  /// Each array's shape, by name.
  std::map<std::string, Shape> shapes() const;

 private:
  std::string path_;
  std::map<std::string, Literal> arrays_;
};

}  // namespace chorus
