#pragma once

#include <absl/status/statusor.h>

#include <string>

namespace chorus::cuda {

/// A library that is opened at run time. It is never closed, since NVIDIA's libraries keep threads
/// and exit handlers.
class SharedLibrary {
 public:
  /// Unavailable, with the loader's reason, if it cannot be opened.
  static absl::StatusOr<SharedLibrary> Open(const std::string& soname);

  /// Sets `function` to the symbol `name`. One that is missing shows in status().
  template <class Function>
  void Bind(const char* name, Function*& function) {
    function = reinterpret_cast<Function*>(Find(name));
  }
  const absl::Status& status() const { return status_; }

 private:
  SharedLibrary(std::string soname, void* handle) : soname_(std::move(soname)), handle_(handle) {}
  void* Find(const char* name);

  std::string soname_;
  void* handle_;
  absl::Status status_;
};

}  // namespace chorus::cuda
