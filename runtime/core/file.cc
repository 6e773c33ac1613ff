#include "chorus/runtime/core/file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>

#include "chorus/runtime/core/file_draft.h"
#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::Status CannotRead(const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, Cat("cannot read ", path));
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes) try {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return CannotRead(path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about{};
  if (fstat(file, &about) != 0) return CannotRead(path);
  std::string contents;
  if (about.st_size <= max_bytes) contents.reserve(about.st_size);
  char block[1 << 16];
  while (std::max<int64_t>(about.st_size, std::ssize(contents)) <= max_bytes) {
    const ssize_t count = read(file, block, sizeof block);
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) return CannotRead(path);
    if (count > 0) contents.append(block, count);
  }
  return ResourceExhausted(path, " is larger than the limit of ", max_bytes, " bytes");
} catch (const std::bad_alloc&) {
  return ResourceExhausted("there is not enough memory to read ", path);
}

absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts) {
  CHORUS_ASSIGN_OR_RETURN(FileDraft draft, FileDraft::Write(path, parts));
  return draft.Commit();
}

}  // namespace chorus
