#include "chorus/runtime/core/file_draft.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <optional>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

namespace fs = std::filesystem;

absl::Status CannotWrite(const std::string& path) {
  const int error = errno;
  return absl::ErrnoToStatus(error, Cat("cannot write ", path));
}

// Where the links from `path` end, whether or not a file is there. It is nothing if one of them is
// in /proc, since such a link stands for an open descriptor, which a rename would leave behind.
std::optional<std::string> FollowLinks(fs::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links <= kMaxLinks; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    struct statfs system{};
    if (statfs((path.parent_path() / ".").c_str(), &system) == 0 &&
        system.f_type == PROC_SUPER_MAGIC)
      break;
    path = path.parent_path() / next;
  }
  return std::nullopt;
}

// Gives `file` the access rights of `original`, of which `about` is the status.
bool CopyPermissions(const std::string& original, const struct stat& about, int file) {
  const bool same_group = fchown(file, about.st_uid, about.st_gid) == 0 ||
                          fchown(file, static_cast<uid_t>(-1), about.st_gid) == 0;
  // With an access control list, the mode's group bits are only the most that the list grants.
  constexpr const char* kList = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(original.c_str(), kList, list.data(), list.size());
  if (size <= 0) {
    fremovexattr(file, kList);
  } else if (fsetxattr(file, kList, list.data(), size, 0) != 0) {
    return false;
  }
  mode_t mode = about.st_mode & ACCESSPERMS;
  // Another group gets no more than its members had as outsiders.
  if (!same_group) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  // A file system with no modes of its own, such as FAT, may refuse to set one.
  return fchmod(file, mode) == 0 || errno == EPERM || errno == ENOTSUP;
}

bool WriteAll(int file, const std::vector<std::string_view>& parts) {
  for (std::string_view bytes : parts) {
    while (!bytes.empty()) {
      const ssize_t written = write(file, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      if (written > 0) bytes.remove_prefix(written);
    }
  }
  return true;
}

}  // namespace

absl::StatusOr<FileDraft> FileDraft::Write(const std::string& path,
                                           const std::vector<std::string_view>& parts) {
  struct stat about{};
  const bool exists = stat(path.c_str(), &about) == 0;
  if (!exists && errno != ENOENT) return CannotWrite(path);
  const std::optional<std::string> target = FollowLinks(path);
  const bool at_once = !target || (exists && !S_ISREG(about.st_mode));

  FileDraft draft(target.value_or(path));
  int file = -1;
  if (at_once) {
    file = open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
  } else {
    static std::atomic<uint64_t> drafts = 0;
    do {
      // Nobody else may open a replacement before it has the original's permissions.
      const std::string location = Cat(*target, ".", getpid(), "-", drafts++, ".part");
      file = open(location.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, exists ? 0600 : 0666);
      if (file >= 0) draft.location_ = location;
    } while (file < 0 && errno == EEXIST);
  }
  if (file < 0) return CannotWrite(path);
  absl::Status status;
  if (!WriteAll(file, parts) || (exists && !at_once && !CopyPermissions(*target, about, file)))
    status = CannotWrite(path);
  if (close(file) != 0) status.Update(CannotWrite(path));
  CHORUS_RETURN_IF_ERROR(status);
  return draft;
}

FileDraft::~FileDraft() {
  if (!location_.empty()) unlink(location_.c_str());
}

absl::Status FileDraft::Flush() const {
  if (location_.empty()) return absl::OkStatus();
  const int file = open(location_.c_str(), O_RDONLY | O_CLOEXEC);
  absl::Status status = file >= 0 && fsync(file) == 0 ? absl::OkStatus() : CannotWrite(target_);
  if (file >= 0) close(file);
  return status;
}

absl::Status FileDraft::Commit() {
  if (!location_.empty() && rename(location_.c_str(), target_.c_str()) != 0)
    return CannotWrite(target_);
  location_.clear();
  return absl::OkStatus();
}

}  // namespace chorus
