#include "chorus/runtime/compile/kernel_cache.h"

#include <sys/stat.h>

#include <filesystem>
#include <thread>

#include "chorus/runtime/core/file.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using compile::KernelCache;

std::vector<std::string> Files(const std::string& folder) {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder))
    paths.push_back(entry.path());
  return paths;
}

// A replaced entry is a new file.
ino_t Inode(const std::string& path) {
  struct stat status = {};
  stat(path.c_str(), &status);
  return status.st_ino;
}

double AddTo(int constant, const std::string& folder) {
  const auto results =
      Machine({.compiler = {.cache_folder = folder}})
          .Run(Cat("HloModule m\nENTRY main { x = f32[] parameter(0)  c = f32[] constant(",
                   constant, ")  ROOT y = f32[] add(x, c) }"),
               {Literal::Scalar<float>(1)});
  return results.ok() ? (*results)[0].AsDouble() : -1;
}

TEST_CASE("the same code is found again, and other code is not confused with it") {
  const TemporaryFolder root;
  const std::string folder = root / "made/on/demand";
  CHECK(AddTo(2, folder) == 3);
  const std::string entry = Files(folder).at(0);
  const ino_t first = Inode(entry);
  CHECK(AddTo(2, folder) == 3);
  CHECK(Inode(entry) == first);
  CHECK(AddTo(5, folder) == 6);
  CHECK(Files(folder).size() == 2);
}

TEST_CASE("a damaged entry is compiled again") {
  const TemporaryFolder folder;
  AddTo(2, folder.path());
  const std::string entry = Files(folder.path()).at(0), good = Unwrap(ReadFile(entry));
  std::string flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string& damaged : {flipped, good.substr(0, good.size() - 1), std::string()}) {
    REQUIRE_OK(WriteFile(entry, {damaged}));
    CHECK(AddTo(2, folder.path()) == 3);
    CHECK((Unwrap(ReadFile(entry)) == good));
  }
}

TEST_CASE("compilations may race on one entry") {
  const TemporaryFolder folder;
  std::vector<double> sums(4);
  std::vector<std::jthread> threads;
  for (double& sum : sums) threads.emplace_back([&] { sum = AddTo(2, folder.path()); });
  threads.clear();
  CHECK(sums == std::vector<double>(4, 3));
  CHECK(Files(folder.path()).size() == 1);
}

TEST_CASE("a folder that is unusable, or that others may write, is ignored") {
  const TemporaryFolder folder;
  REQUIRE_OK(WriteFile(folder / "file", {""}));
  CHECK(AddTo(2, folder / "file/cache") == 3);

  const KernelCache cache(folder.path());
  cache.Store("key", "code");
  CHECK(cache.Find("key").value_or("") == "code");
  chmod(folder.path().c_str(), 0777);
  CHECK_FALSE(cache.Find("key").has_value());
}

}  // namespace
}  // namespace chorus::testing
