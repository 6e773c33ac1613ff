#pragma once

#include <absl/status/statusor.h>

#include <map>
#include <memory>
#include <string>

#include "chorus/runtime/core/literal.h"

namespace chorus {

namespace detail {
struct StoredArray;
}  // namespace detail

/// The arrays of a safetensors file, or of the shards that an index lists. Only the arrays that are
/// asked for are read, and each literal has its own bytes, which nothing done to a file can change.
/// The files stay open while this object or a copy lives. Any number of threads may use it at once.
class Safetensors {
 public:
  /// `path` is a safetensors file, or an index such as model.safetensors.index.json, whose shards
  /// must be in its folder or below. NotFound for a missing file or shard, and InvalidArgument for
  /// a damaged or truncated one. Errors name the path.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  /// Reads an array as it was at Open(), even if its file has since been replaced or removed.
  /// - NotFound, with some of the names that there are.
  /// - Unimplemented if Chorus has no type for the array's dtype.
  /// - InvalidArgument if it has bytes that its dtype cannot hold.
  /// - FailedPrecondition if the file has been written to or truncated.
  absl::StatusOr<Literal> Get(const std::string& name) const;
  /// Each array's shape, by name, apart from those whose dtype Chorus has no type for.
  std::map<std::string, Shape> shapes() const;

 private:
  std::string path_;
  std::map<std::string, std::shared_ptr<const detail::StoredArray>> arrays_;
};

}  // namespace chorus
