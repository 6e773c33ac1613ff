#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <fstream>
#include <iterator>
#include <string>

#include "tests/support/paths.h"

namespace chorus::testing {

/// Collects what the process writes to its standard error stream while this lives.
class CapturedErrors {
 public:
  CapturedErrors() {
    const int file = open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    dup2(file, STDERR_FILENO);
    close(file);
  }
  CapturedErrors(const CapturedErrors&) = delete;
  CapturedErrors& operator=(const CapturedErrors&) = delete;
  ~CapturedErrors() {
    dup2(original_, STDERR_FILENO);
    close(original_);
  }

  std::string text() const {
    std::ifstream file(path_);
    return {std::istreambuf_iterator<char>(file), {}};
  }

 private:
  const TemporaryFolder folder_;
  const std::string path_ = folder_ / "errors";
  const int original_ = dup(STDERR_FILENO);
};

}  // namespace chorus::testing
