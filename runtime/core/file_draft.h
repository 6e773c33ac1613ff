#pragma once

// The one place that writes files.

#include <absl/status/statusor.h>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace chorus {

/// The new contents of a file, kept beside it under another name until Commit(). A draft that is
/// destroyed first is removed, and the file stays as it was.
class FileDraft {
 public:
  /// The draft has the permissions of the file that it will replace, and its owner where the
  /// process may give files away. Symbolic links are followed, and stay. A pipe, a device or an
  /// open descriptor such as /dev/stdout cannot be replaced, so it is written at once.
  static absl::StatusOr<FileDraft> Write(const std::string& path,
                                         const std::vector<std::string_view>& parts);

  FileDraft(FileDraft&& other) noexcept
      : target_(std::move(other.target_)), location_(std::exchange(other.location_, {})) {}
  ~FileDraft();

  /// The file that Commit() replaces, at the end of any links.
  const std::string& target() const { return target_; }
  /// Where the draft is. Empty if it has been committed, or was written at once.
  const std::string& location() const { return location_; }

  /// Waits until the draft is on the disk, so that a loss of power after Commit() cannot cut it.
  absl::Status Flush() const;
  /// Replaces the file in one step.
  absl::Status Commit();

 private:
  explicit FileDraft(std::string target) : target_(std::move(target)) {}

  std::string target_;
  std::string location_;
};

}  // namespace chorus
