#include "chorus/runtime/core/file.h"

#include <absl/cleanup/cleanup.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <new>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::Status SystemError(std::string_view action, const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, Cat("cannot ", action, " ", path));
}

bool WriteAll(int file, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const std::string& path, int64_t max_bytes) try {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return SystemError("read", path);
  const absl::Cleanup closer = [file] { close(file); };
  struct stat about{};
  if (fstat(file, &about) != 0) return SystemError("read", path);
  std::string contents;
  if (about.st_size <= max_bytes) contents.reserve(about.st_size);
  char block[1 << 16];
  while (std::max<int64_t>(about.st_size, std::ssize(contents)) <= max_bytes) {
    const ssize_t count = read(file, block, sizeof block);
    if (count == 0) return contents;
    if (count < 0 && errno != EINTR) return SystemError("read", path);
    if (count > 0) contents.append(block, count);
  }
  return ResourceExhausted(path, " is larger than the limit of ", max_bytes, " bytes");
} catch (const std::bad_alloc&) {
  return ResourceExhausted("there is not enough memory to read ", path);
}

absl::Status WriteFile(const std::string& path, std::initializer_list<std::string_view> parts) {
  static std::atomic<uint64_t> drafts = 0;
  // A link, pipe or terminal is written through; a rename would replace it.
  struct stat about{};
  const bool in_place = lstat(path.c_str(), &about) == 0 && !S_ISREG(about.st_mode);
  const std::string draft = in_place ? path : Cat(path, ".", getpid(), "-", drafts++, ".part");
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (file < 0) return SystemError("write", path);
  absl::Status status;
  for (std::string_view part : parts) {
    if (status.ok() && !WriteAll(file, part)) status = SystemError("write", path);
  }
  if (close(file) != 0) status.Update(SystemError("write", path));
  if (in_place) return status;
  if (status.ok() && rename(draft.c_str(), path.c_str()) != 0) status = SystemError("write", path);
  if (!status.ok()) unlink(draft.c_str());
  return status;
}

}  // namespace chorus
