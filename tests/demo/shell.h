#pragma once

#include <sys/wait.h>

#include <filesystem>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {

struct Ended {
  int code = 0;
  std::string out;
  std::string errors;
};

/// Runs shell lines in a folder of their own, with the built commands on the path.
class Shell {
 public:
  Ended Run(const std::string& line) const {
    const std::string programs =
        std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    const int status =
        std::system(Cat("cd '", folder_.path(), "' && export PATH='", programs,
                        "':$PATH CHORUS_CACHE_DIR=cache && { ", line, "; } >out.txt 2>errors.txt")
                        .c_str());
    return {WEXITSTATUS(status), Text("out.txt"), Text("errors.txt")};
  }
  std::string Succeed(const std::string& line) const {
    const Ended ended = Run(line);
    INFO(ended.errors);
    REQUIRE(ended.code == 0);
    return ended.out;
  }
  std::string Fail(const std::string& line, int code = 1) const {
    const Ended ended = Run(line);
    REQUIRE(ended.code == code);
    CHECK(ended.out.empty());
    return ended.errors;
  }

  std::string PathOf(const std::string& name) const { return folder_ / name; }
  void Save(const std::string& name, const Literal& array) const {
    RequireOk(WriteNpy(folder_ / name, array));
  }
  std::string Array(const std::string& name) const {
    return Unwrap(ReadNpy(folder_ / name)).ToString();
  }
  std::string Text(const std::string& name) const { return Unwrap(ReadFile(folder_ / name)); }

 private:
  TemporaryFolder folder_;
};

}  // namespace chorus::testing
