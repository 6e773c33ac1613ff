#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

namespace chorus::compile {

/// Compiled code on disk, under a hash of all that it was made from, so no entry goes stale.
/// Entries appear atomically and carry a checksum; any failure is only a miss. Safe on any thread
/// and between processes.
class KernelCache {
 public:
  /// The least recently used entries are removed to keep a folder under this.
  static constexpr int64_t kMaxBytes = int64_t{256} << 20;

  /// An empty `folder` keeps nothing. So does one that other users may write.
  KernelCache() = default;
  explicit KernelCache(std::string folder) : folder_(std::move(folder)) {}

  /// The folder that the environment asks for; empty if it names none.
  static std::string DefaultFolder();
  static std::string Key(std::initializer_list<std::string_view> inputs);

  bool enabled() const { return !folder_.empty(); }
  std::optional<std::string> Find(const std::string& key) const;
  void Store(const std::string& key, std::string_view code) const;

 private:
  bool IsPrivate() const;
  void Trim() const;

  std::string folder_;
};

}  // namespace chorus::compile
