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
  /// must be in its folder or below, or a folder with that index or model.safetensors. NotFound for
  /// a missing file or shard, and InvalidArgument for a damaged or truncated one. Errors name the
  /// path.
  static absl::StatusOr<Safetensors> Open(const std::string& path);

  /// Reads an array as it was at Open(), even if its file has since been replaced or removed.
  /// - NotFound, with some of the names that there are.
  /// - Unimplemented if Chorus has no type for the array's dtype.
  /// - InvalidArgument if it has bytes that its dtype cannot hold.
  /// - FailedPrecondition if the file has been written to or truncated.
  absl::StatusOr<Literal> Get(const std::string& name) const;
  /// Each array's shape, by name, apart from those whose dtype Chorus has no type for.
  std::map<std::string, Shape> shapes() const;
  /// The text that was saved with the arrays, over all shards.
  const std::map<std::string, std::string>& metadata() const { return metadata_; }
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::map<std::string, std::shared_ptr<const detail::StoredArray>> arrays_;
  std::map<std::string, std::string> metadata_;
};

/// Replaces `path` in one step, once the new file is on the disk, so that a save that is
/// interrupted leaves the old file whole. InvalidArgument for a value that the format cannot hold,
/// such as a tuple, and for text that is not UTF-8.
absl::Status WriteSafetensors(const std::string& path, const std::map<std::string, Literal>& arrays,
                              const std::map<std::string, std::string>& metadata = {});

}  // namespace chorus
