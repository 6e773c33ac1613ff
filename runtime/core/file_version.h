#pragma once

// Not installed.

#include <absl/status/statusor.h>
#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace chorus {

/// A regular file as it was when it was opened. It may then be renamed, replaced or removed, but
/// once it has been written to, every read fails. Any number of threads may read at once.
///
/// Errors do not name the path.
class FileVersion {
 public:
  /// Waits for a moment if the file has only just been written.
  static absl::StatusOr<std::shared_ptr<const FileVersion>> Open(const std::string& path);
  FileVersion(const FileVersion&) = delete;
  FileVersion& operator=(const FileVersion&) = delete;
  ~FileVersion();

  const std::string& path() const { return path_; }
  int64_t size() const { return opened_.st_size; }

  /// Fills `bytes` from a range within size(). FailedPrecondition if the file has changed.
  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;

 private:
  FileVersion(std::string path, int file) : path_(std::move(path)), file_(file) {}

  bool Changed() const;

  std::string path_;
  int file_;
  struct stat opened_{};
};

}  // namespace chorus
