// `chorus plan` and `chorus pack`, as a user runs them.

#include <sys/wait.h>

#include <nlohmann/json.hpp>

#include "chorus/runtime/core/file.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

// Runs the command in a new folder that holds `input` as the file "in".
struct Command {
  Command(std::string_view arguments, std::string_view input) {
    RequireOk(WriteFile(folder / "in", {input}));
    const std::string line =
        Cat("cd '", folder.path(), "' && '" CHORUS_COMMAND "' ", arguments, " >out 2>err");
    const int status = std::system(line.c_str());
    code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }
  std::string Read(std::string_view name) const { return Unwrap(ReadFile(folder / name)); }

  TemporaryFolder folder;
  int code = 0;
};

constexpr std::string_view kModule = R"(ENTRY e {
  x = f32[1024] parameter(0)
  a = f32[1024] sine(x)
  b = f32[1024] negate(a)
  ROOT c = f32[1] slice(b), slice={[0:1]}
})";

TEST_CASE("plan --keep-schedule lists the buffers as written, with in-place chains merged") {
  const Command command("plan in --keep-schedule --json --svg picture", kModule);
  REQUIRE(command.code == 0);
  CHECK(nlohmann::json::parse(command.Read("out")) == nlohmann::json::parse(R"({
    "temp_bytes": 4096, "lower_bound_bytes": 4096, "total_bytes": 8196,
    "temp_buffers": [{"name": "a", "lower": 1, "upper": 4, "offset": 0, "size": 4096}]})"));
  CHECK_THAT(command.Read("picture"), Contains("sine on line 3"));
}

TEST_CASE("plan shows what the compiler would run") {
  const Command command("plan in", kModule);
  CHECK(command.code == 0);
  CHECK_THAT(command.Read("out"), Contains("1 step\n") && !Contains("peak"));
}

TEST_CASE("plan takes instructions that cannot run") {
  const Command command(
      "plan in", "e { a = c64[8] constant({...}) b = c64[8] future-op(a) c = f32[8] real(b) }");
  CHECK(command.code == 0);
  CHECK_THAT(command.Read("out"), Contains("future-op on line 1"));
}

TEST_CASE("pack adds offsets") {
  const std::string table = "id,lower,upper,size\na,0,2,8\nb,1,3,4\nc,2,4,8\n";
  const std::string packed = "id,lower,upper,size,offset\na,0,2,8,0\nb,1,3,4,8\nc,2,4,8,0\n";
  CHECK(Command("pack in", table).Read("out") == packed);
  const Command command("pack in --seconds 60 --output packed", table);
  CHECK(command.Read("packed") == packed);
  CHECK(command.Read("out") == "3 buffers in 12 bytes, which is the lower bound\n");
}

TEST_CASE("a failure names the file and prints no result") {
  const std::tuple<std::string_view, std::string_view, std::string> cases[] = {
      {"plan in --json", "e { a = f32[] add(b) }", "in: line 1, column 19"},
      {"plan in --svg absent/picture", kModule, "absent/picture"},
      {"pack in", "id,lower,upper,size\na,0,1,x\n", "in: line 2: size is 'x'"},
      {"pack absent", "", "absent"},
  };
  for (const auto& [arguments, input, message] : cases) {
    const Command command(arguments, input);
    CHECK(command.code == 1);
    CHECK(command.Read("out").empty());
    CHECK_THAT(command.Read("err"), Contains(message));
  }
}

TEST_CASE("pack honours alignment, and says which columns it does not use") {
  const Command command("pack in",
                        "id,lower,upper,size,alignment,gaps\n=a,0,9,5,16,2-4\nb,0,9,3,16,\n");
  CHECK(command.Read("out") ==
        "id,lower,upper,size,alignment,offset\n'=a,0,9,5,16,0\nb,0,9,3,16,16\n");
  CHECK_THAT(command.Read("err"), Contains("the column 'gaps' is not used"));
}

}  // namespace
}  // namespace chorus::testing
