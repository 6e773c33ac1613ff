#include "tests/support/paths.h"

#include <cstdlib>
#include <filesystem>
#include <stdexcept>

namespace chorus::testing {

std::string TestFile(std::string_view relative_path) {
  const char* moved = std::getenv("CHORUS_TESTS_FOLDER");
  return std::string(moved != nullptr ? moved : CHORUS_TESTS_FOLDER) + "/" +
         std::string(relative_path);
}

TemporaryFolder::TemporaryFolder()
    : path_((std::filesystem::temp_directory_path() / "chorus-test-XXXXXX").string()) {
  if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot create " + path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace chorus::testing
