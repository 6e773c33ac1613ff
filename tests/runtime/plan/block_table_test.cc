#include "chorus/runtime/plan/block_table.h"

#include "tests/support/status.h"

namespace chorus::plan {
namespace {

using testing::Unwrap;

std::string Normalized(std::string_view text) {
  const BlockTable table = Unwrap(ParseBlockTable(text));
  return FormatBlockTable(table, std::vector<int64_t>(table.blocks.size(), 7));
}

TEST_CASE("a table is read however it was saved") {
  const std::string clean = "id,lower,upper,size\na,0,3,1200\nb,2,5,8\n";
  std::string utf16 = "\xFF\xFE";
  for (const char c : clean) utf16 += {c, '\0'};
  const std::string variants[] = {
      clean,
      utf16,
      clean + "Total,2,8,1208\n",
      "```csv\n" + clean + "```\n",
      "\xEF\xBB\xBFid,lower,upper,size\r\na,0,3,1200\r\nb,2,5,8",
      "id;lower;upper;size\ra;0;3;1200,00\rb;2;5;8\r",
      "Size\tUPPER\tnote\t Lower \tID\n1200\t3\tx,y\t0\ta\n8.0\t5\t\t2\tb\n",
      "Run 4, x\n\nid,lower,upper,size,\n\"a\", 0, \"3\", +1200,\n,,,\n# rest\nb,2,5,8,\n",
      "id,lower,upper,size,offset\na,0,3,1200,64\nb,2,5,8,0\n",
  };
  for (const std::string& text : variants) {
    CHECK(Normalized(text) == "id,lower,upper,size,offset\na,0,3,1200,7\nb,2,5,8,7\n");
  }
}

TEST_CASE("ids are kept, or made up") {
  const std::string awkward = "id,lower,upper,size,offset\n\"x,\"\"y\"\"\nz\",0,1,2,7\n";
  CHECK(Normalized(awkward) == awkward);
  CHECK(Unwrap(ParseBlockTable("lower,upper,size\n0,1,2\n1,2,3")).ids ==
        std::vector<std::string>{"0", "1"});
}

TEST_CASE("a bad table is refused with its line and value") {
  const std::pair<std::string, std::string> rows[] = {
      {"a,0,3,1.200", "line 3: size is '1.200'"},
      {"a,0,3,1.000", "size is '1.000'"},
      {"a,0,3,1,200", "has 5 fields"},
      {"a,0,3,4.1E+09", "digits only"},
      {"a,0,3,99999999999999999999", "below 2^63"},
      {"a,0,3", "has no size"},
      {"a,3,3,8", "upper is exclusive"},
      {"a,0,3,-8", "negative"},
      {"\"a,0,3,8\n", "never closed"},
  };
  for (const auto& [row, message] : rows) {
    REQUIRE_ERROR(ParseBlockTable("id,lower,upper,size\n\n" + row), kInvalidArgument, message);
  }
  REQUIRE_ERROR(ParseBlockTable("id,lower,upper,bytes\n"), kInvalidArgument, "no column 'size'");
  REQUIRE_ERROR(ParseBlockTable("a,0,3,8\n"), kInvalidArgument, "no header");
  REQUIRE_ERROR(ParseBlockTable("lower,upper,size,Size\n"), kInvalidArgument, "'size' twice");
  REQUIRE_ERROR(ParseBlockTable("lower,upper,size\n0,1,9000000000000000000"), kResourceExhausted,
                "2^62");
}

TEST_CASE("alignment is read and written") {
  for (const char* name : {"alignment", "Align"}) {
    CHECK(Normalized(Cat(name, ",buffer_id,lower,upper,size\n48,a,0,3,5\n,b,0,3,2\n,total,,,7")) ==
          "id,lower,upper,size,alignment,offset\na,0,3,5,48,7\nb,0,3,2,1,7\n");
  }
  const std::string start = "lower,upper,size,alignment\n0,1,8,";
  REQUIRE_ERROR(ParseBlockTable(start + "0"), kInvalidArgument, "line 2: alignment is 0");
  REQUIRE_ERROR(ParseBlockTable(start + "4K"), kInvalidArgument, "alignment is '4K'");
  REQUIRE_ERROR(ParseBlockTable(start + "9223372036854775807"), kResourceExhausted, "2^62");
}

TEST_CASE("no column is dropped unnoticed") {
  CHECK(Unwrap(ParseBlockTable("lower,upper,size,gaps,hint,offset\n0,9,8,2-4,,0")).unused_columns ==
        std::vector<std::string>{"gaps", "offset"});
  REQUIRE_ERROR(ParseBlockTable("lower,upper,size,offset\n0,9,8,\n0,9,8,64"), kUnimplemented,
                "line 3 has an offset and line 2 has none");
}

TEST_CASE("an id is never a formula, and reads back as it was") {
  const std::pair<std::string, std::string> ids[] = {
      {"=1+1", "'=1+1"}, {"+a", "'+a"}, {"-1-1", "'-1-1"},     {"@a", "'@a"},       {"'=a", "''=a"},
      {"'a", "'a"},      {"-1", "-1"},  {"=a,b", "\"'=a,b\""}, {"a;=b", "\"a;=b\""}};
  for (const auto& [id, field] : ids) {
    const std::string text = FormatBlockTable({{id}, {{0, 1, 2}}}, std::vector<int64_t>{0});
    CHECK(text == Cat("id,lower,upper,size,offset\n", field, ",0,1,2,0\n"));
    CHECK(Unwrap(ParseBlockTable(text)).ids == std::vector{id});
  }
}

}  // namespace
}  // namespace chorus::plan
