#include "demo/cli/result_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <filesystem>
#include <map>

#include "chorus/runtime/core/file_draft.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/status.h"

namespace chorus::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kOutfeedPrefix = "outfeed-";
constexpr const char* kMarkAttribute = "user.chorus.result";
constexpr const char* kElsewhere = "choose another --output-dir";

// A mark has the name, size and time of its file, so it stops matching when the user renames the
// file or saves over it.
std::string MarkFor(const std::string& name, const std::string& file) {
  struct stat about{};
  stat(file.c_str(), &about);
  return Cat(name, " ", about.st_size, " ", about.st_mtim.tv_sec, " ", about.st_mtim.tv_nsec);
}

// A result that cannot be marked is merely one that no later run will remove.
void Mark(const std::string& name, const std::string& file) {
  const std::string mark = MarkFor(name, file);
  setxattr(file.c_str(), kMarkAttribute, mark.data(), mark.size(), 0);
}

enum class Origin : uint8_t { kUnknown, kResult, kEditedResult };

Origin OriginOf(const fs::path& file) {
  std::string mark(256, '\0');
  mark.resize(
      std::max<ssize_t>(getxattr(file.c_str(), kMarkAttribute, mark.data(), mark.size()), 0));
  const std::string name = file.filename();
  if (mark == MarkFor(name, file)) return Origin::kResult;
  return mark.starts_with(name + " ") ? Origin::kEditedResult : Origin::kUnknown;
}

// The entries of `folder` that are named `prefix` K .npy, by K.
absl::StatusOr<std::map<size_t, fs::path>> ListSeries(const std::string& folder,
                                                      std::string_view prefix) {
  std::map<size_t, fs::path> files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(prefix)) continue;
    size_t number = 0;
    std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (name == Cat(prefix, number, ".npy")) files.emplace(number, entry->path());
  }
  if (error) return PermissionDenied("cannot list the folder ", folder, ": ", error.message());
  return files;
}

// Makes runs that share a folder take turns, on any file system that has locks.
class FolderLock {
 public:
  explicit FolderLock(const std::string& folder)
      : folder_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    flock(folder_, LOCK_EX);
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { close(folder_); }

 private:
  int folder_;
};

absl::Status Remove(const std::string& file) {
  if (unlink(file.c_str()) == 0 || errno == ENOENT) return absl::OkStatus();
  const int error = errno;
  return absl::ErrnoToStatus(error, Cat("cannot remove ", file));
}

}  // namespace

std::vector<std::pair<std::string, Literal>> Outputs::Named() const {
  std::vector<std::pair<std::string, Literal>> named;
  for (size_t k = 0; k < results.size(); ++k) named.emplace_back(Cat(k), results[k]);
  for (size_t k = 0; k < outfeed.size(); ++k)
    named.emplace_back(Cat(kOutfeedPrefix, k), outfeed[k]);
  return named;
}

absl::StatusOr<ResultFolder> ResultFolder::Prepare(std::string path,
                                                   const std::vector<std::string>& inputs,
                                                   size_t results, size_t outfeed) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK | X_OK) != 0)
    error.assign(errno, std::generic_category());
  if (error) {
    return PermissionDenied("cannot write to the folder ", path, ": ", error.message(), "; ",
                            kElsewhere);
  }
  ResultFolder folder(std::move(path));
  for (const std::string& input : inputs) {
    if (const fs::path file = fs::canonical(input, error); !error) folder.inputs_.insert(file);
  }
  const FolderLock lock(folder.path_);
  CHORUS_RETURN_IF_ERROR(folder.Look(results, outfeed).status());
  return folder;
}

absl::Status ResultFolder::Replace(const Outputs& outputs) const {
  const FolderLock lock(path_);
  CHORUS_ASSIGN_OR_RETURN(const Survey survey,
                          Look(outputs.results.size(), outputs.outfeed.size()));
  std::vector<FileDraft> drafts;
  for (const auto& [stem, array] : outputs.Named()) {
    const std::string name = stem + ".npy";
    CHORUS_ASSIGN_OR_RETURN(FileDraft draft, DraftNpy(fs::path(path_) / name, array));
    Mark(name, draft.location());
    drafts.push_back(std::move(draft));
  }
  // The earlier results go before the first new one comes, which takes the last one's place in one
  // step. So wherever the process is killed, the files are all of one run.
  for (const std::string& file : survey.stale) CHORUS_RETURN_IF_ERROR(Remove(file));
  for (size_t i = 1; i < drafts.size(); ++i) {
    if (!drafts[i].location().empty()) CHORUS_RETURN_IF_ERROR(Remove(drafts[i].target()));
  }
  for (FileDraft& draft : drafts) CHORUS_RETURN_IF_ERROR(draft.Commit());
  for (const std::string& file : survey.noteworthy)
    std::fprintf(stderr, "chorus: replaced %s with this run's result\n", file.c_str());
  return absl::OkStatus();
}

absl::StatusOr<ResultFolder::Survey> ResultFolder::Look(size_t results, size_t outfeed) const {
  Survey survey;
  CHORUS_RETURN_IF_ERROR(LookAtSeries("", results, survey));
  CHORUS_RETURN_IF_ERROR(LookAtSeries(kOutfeedPrefix, outfeed, survey));
  return survey;
}

absl::Status ResultFolder::LookAtSeries(std::string_view prefix, size_t count,
                                        Survey& survey) const {
  CHORUS_ASSIGN_OR_RETURN(const auto files, ListSeries(path_, prefix));
  std::vector<std::string> misleading;
  size_t next = count;
  for (const auto& [number, path] : files) {
    const std::string file = path;
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (!fs::is_regular_file(status)) {
      if (number >= count || !fs::exists(status)) continue;
      return PermissionDenied("cannot write ", file, ": it is ",
                              fs::is_directory(status) ? "a folder" : "not a regular file");
    }
    const Origin origin = OriginOf(path);
    const bool input = inputs_.contains(fs::canonical(path, error));
    if (number < count) {
      // A result that is fed back, as a training step's state is, is meant to be replaced.
      if (input && origin != Origin::kResult)
        return FailedPrecondition("a result would replace the input ", file, "; ", kElsewhere);
      if (input || origin != Origin::kResult) survey.noteworthy.push_back(file);
    } else if (origin == Origin::kResult && !input && !fs::is_symlink(path, error)) {
      survey.stale.push_back(file);
    } else if (origin != Origin::kUnknown || number == next) {
      // An unmarked file that continues the numbering may be a result that lost its mark in a copy.
      misleading.push_back(file);
      next = number + 1;
    }
  }
  if (misleading.empty()) return absl::OkStatus();
  const bool several = misleading.size() > 1;
  return FailedPrecondition(misleading.front(), several ? Cat(" to ", misleading.back()) : "",
                            " would pass for this run's output, and may still be needed; move or "
                            "remove ",
                            several ? "them" : "it", ", or ", kElsewhere);
}

}  // namespace chorus::cli
