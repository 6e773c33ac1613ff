#include "chorus/runtime/compile/kernel_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <llvm-c/blake3.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <tuple>
#include <vector>

#include "chorus/runtime/core/file.h"

namespace chorus::compile {
namespace {

constexpr std::string_view kSuffix = ".kernels";
constexpr size_t kKeyLength = 2 * LLVM_BLAKE3_OUT_LEN;

void MakeFolders(const std::string& path) {
  for (size_t end = 1; end <= path.size(); ++end) {
    if (end == path.size() || path[end] == '/') mkdir(path.substr(0, end).c_str(), 0700);
  }
}

}  // namespace

std::string KernelCache::DefaultFolder() {
  if (const char* folder = std::getenv("CHORUS_CACHE_DIR")) return folder;
  for (const auto& [variable, rest] :
       {std::pair("XDG_CACHE_HOME", "/chorus"), std::pair("HOME", "/.cache/chorus")}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::string(value) + rest;
  }
  return "";
}

std::string KernelCache::Key(std::initializer_list<std::string_view> inputs) {
  llvm_blake3_hasher hasher;
  llvm_blake3_hasher_init(&hasher);
  for (std::string_view input : inputs) {
    const uint64_t size = input.size();
    llvm_blake3_hasher_update(&hasher, &size, sizeof size);
    llvm_blake3_hasher_update(&hasher, input.data(), input.size());
  }
  uint8_t hash[LLVM_BLAKE3_OUT_LEN];
  llvm_blake3_hasher_finalize(&hasher, hash, sizeof hash);
  std::string key;
  for (uint8_t byte : hash) {
    key += "0123456789abcdef"[byte >> 4];
    key += "0123456789abcdef"[byte & 15];
  }
  return key;
}

// Entries are machine code, so nobody else may be able to plant one.
bool KernelCache::IsPrivate() const {
  struct stat status = {};
  return enabled() && stat(folder_.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<std::string> KernelCache::Find(const std::string& key) const {
  if (!IsPrivate()) return std::nullopt;
  const std::string path = folder_ + "/" + key + std::string(kSuffix);
  const absl::StatusOr<std::string> entry = ReadFile(path, kMaxBytes);
  if (!entry.ok() || entry->size() < kKeyLength) return std::nullopt;
  std::string code = entry->substr(kKeyLength);
  if (!entry->starts_with(Key({key, code}))) return std::nullopt;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return code;
}

void KernelCache::Store(const std::string& key, std::string_view code) const {
  MakeFolders(folder_);
  if (!IsPrivate()) return;
  WriteFile(folder_ + "/" + key + std::string(kSuffix), {Key({key, code}), code}).IgnoreError();
  if (key.starts_with('0')) Trim();  // One time in sixteen, since it reads the whole folder.
}

void KernelCache::Trim() const {
  DIR* folder = opendir(folder_.c_str());
  if (folder == nullptr) return;
  std::vector<std::tuple<time_t, int64_t, std::string>> entries;
  int64_t total = 0;
  while (const dirent* entry = readdir(folder)) {
    struct stat status = {};
    if (std::string_view(entry->d_name).ends_with(kSuffix) &&
        fstatat(dirfd(folder), entry->d_name, &status, 0) == 0) {
      entries.emplace_back(status.st_mtime, status.st_size, entry->d_name);
      total += status.st_size;
    }
  }
  std::ranges::sort(entries);
  for (const auto& [time, size, name] : entries) {
    if (total <= kMaxBytes) break;
    unlinkat(dirfd(folder), name.c_str(), 0);
    total -= size;
  }
  closedir(folder);
}

}  // namespace chorus::compile
