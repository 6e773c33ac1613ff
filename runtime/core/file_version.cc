#include "chorus/runtime/core/file_version.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "chorus/runtime/core/status.h"

namespace chorus {
namespace {

absl::Status CannotRead() { return absl::ErrnoToStatus(errno, "cannot read it"); }

bool Same(const timespec& a, const timespec& b) {
  return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

// Writes within one tick of the file system's clock get the same time. This waits until that of
// `stamp` is over, after which any write shows.
void AwaitNextTick(const timespec& stamp) {
  const absl::Duration tick = stamp.tv_nsec == 0 ? absl::Seconds(2) : absl::Milliseconds(20);
  const absl::Duration age = absl::Now() - absl::TimeFromTimespec(stamp);
  if (absl::AbsDuration(age) < tick) absl::SleepFor(tick - age);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FileVersion>> FileVersion::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int file = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (file < 0) return CannotRead();
  const std::shared_ptr<FileVersion> version(new FileVersion(path, file));
  if (fstat(file, &version->opened_) != 0) return CannotRead();
  if (!S_ISREG(version->opened_.st_mode)) return InvalidArgument("it is not a regular file");
  AwaitNextTick(version->opened_.st_ctim);
  return version;
}

FileVersion::~FileVersion() { close(file_); }

absl::Status FileVersion::Read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(file_, bytes.data(), bytes.size(), offset);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return CannotRead();
    offset += count;
    bytes = bytes.subspan(count);
  }
  // A write sets the file's times before it changes a byte, so one check afterwards is enough.
  if (!bytes.empty() || Changed())
    return FailedPrecondition("the file has changed since it was opened; open it again");
  return absl::OkStatus();
}

bool FileVersion::Changed() const {
  struct stat now{};
  if (fstat(file_, &now) != 0 || now.st_size != opened_.st_size ||
      !Same(now.st_mtim, opened_.st_mtim))
    return true;
  if (Same(now.st_ctim, opened_.st_ctim)) return false;
  // A writer can put the modification time back, as `cp -p` may, but not the status time. That
  // moves for harmless reasons too, so it counts unless one of them is evident.
  struct stat named{};
  const bool moved = stat(path_.c_str(), &named) != 0 || named.st_ino != now.st_ino;
  return !moved && now.st_nlink == opened_.st_nlink && now.st_mode == opened_.st_mode;
}

}  // namespace chorus
