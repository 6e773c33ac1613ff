#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/safetensors.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using namespace std::string_literals;

std::string LittleEndian(size_t number, int bytes) {
  std::string text;
  for (int i = 0; i < bytes; ++i) text += static_cast<char>(number >> (8 * i));
  return text;
}

std::string Npy(const std::string& descr, const std::string& order, const std::string& shape,
                const std::string& data, int version = 1) {
  const std::string header =
      Cat("{'descr': ", descr, ", 'fortran_order': ", order, ", 'shape': ", shape, ", }\n");
  return Cat("\x93NUMPY", LittleEndian(version, 2),
             LittleEndian(header.size(), version == 1 ? 2 : 4), header, data);
}

TEST_CASE("every version, byte order and storage order of .npy reads the same") {
  const Literal expected = Literal::Array<int16_t>({2, 2}, {1, 2, 3, 4});
  for (int version = 1; version <= 3; ++version) {
    CHECK(Unwrap(ParseNpy(Npy("'<i2'", "False", "(2, 2)", "\1\0\2\0\3\0\4\0"s, version))) ==
          expected);
    CHECK(Unwrap(ParseNpy(Npy("'>i2'", "True", "(2L,2L,)", "\0\1\0\3\0\2\0\4"s, version))) ==
          expected);
  }
  CHECK(Unwrap(ParseNpy(Npy("'|V1'", "False", "()", "\x0F"))).AsDouble() == -1);
  CHECK(Unwrap(ParseNpy(Npy("'|V1'", "False", "()", "\x0F"), ElementType::kU4)).AsDouble() == 15);
}

TEST_CASE("a bad .npy file is refused with the cause and the way out") {
  const std::string good = Npy("'<f4'", "False", "(2,)", "12345678");
  for (size_t size = 0; size < good.size(); ++size)
    REQUIRE_ERROR(ParseNpy(good.substr(0, size)), kInvalidArgument, "truncated");
  REQUIRE_ERROR(ParseNpy(good + good), kInvalidArgument, "one array per file");
  REQUIRE_ERROR(ParseNpy(Npy("'|O'", "False", "(2,)", "")), kInvalidArgument, "pickled");
  REQUIRE_ERROR(ParseNpy(Npy("'<U3'", "False", "(2,)", "")), kInvalidArgument, "not numeric");
  REQUIRE_ERROR(ParseNpy(Npy("[('a', '<f4')]", "False", "(2,)", "")), kInvalidArgument,
                "structured");
  REQUIRE_ERROR(ParseNpy(Npy("'<f4'", "False", "(4294967296, 4294967296)", "")), kInvalidArgument,
                "over the limit");
  REQUIRE_ERROR(ParseNpy("PK\3\4 and so on"), kInvalidArgument, ".npz");
  REQUIRE_ERROR(ReadNpy("absent.npy"), kNotFound, "absent.npy");
}

TEST_CASE("arrays are written whole, or not at all") {
  const TemporaryFolder folder;
  for (const ElementType type :
       {ElementType::kPred, ElementType::kS4, ElementType::kBF16, ElementType::kU64}) {
    Literal array = Unwrap(Literal::Zeros(Shape(type, {3, 2}).WithLayout({0, 1})));
    array.mutable_bytes()[1] = std::byte(type == ElementType::kS4 ? 0xF9 : 1);
    REQUIRE_OK(WriteNpy(folder / "a.npy", array));
    CHECK(Unwrap(ReadNpy(folder / "a.npy")) == array);
  }
  REQUIRE_ERROR(WriteNpy(folder / "absent/a.npy", Literal::Scalar(1)), kNotFound, "cannot write");
  REQUIRE_ERROR(WriteNpy(folder / "a.npy", Literal()), kInvalidArgument, "one array");
  REQUIRE_ERROR(ReadFile(folder / "a.npy", 10), kResourceExhausted, "limit of 10 bytes");
}

TEST_CASE("weights load by name from a safetensors file") {
  const TemporaryFolder folder;
  const auto open = [&](const std::string& header, const std::string& data) {
    RequireOk(WriteFile(folder / "w", {LittleEndian(header.size(), 8), header, data}));
    return Safetensors::Open(folder / "w");
  };
  const std::string header =
      R"({"__metadata__":{"format":"pt"},"a":{"dtype":"U8","shape":[],"data_offsets":[0,1]},)"
      R"("b.weight":{"dtype":"I16","shape":[2,1],"data_offsets":[1,5]}})";
  const Safetensors file = Unwrap(open(header, "\7\1\0\2\0"s));
  CHECK(Unwrap(file.Get("a")) == Literal::Scalar<uint8_t>(7));
  CHECK(Unwrap(file.Get("b.weight")) == Literal::Array<int16_t>({2, 1}, {1, 2}));
  CHECK(file.shapes().size() == 2);
  REQUIRE_ERROR(file.Get("b.bias"), kNotFound, "such as a, b.weight");

  REQUIRE_ERROR(open(header, "\7\1"), kInvalidArgument, "'b.weight': the file is truncated");
  REQUIRE_ERROR(open(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "1234"),
                kInvalidArgument, "needs 8 bytes");
  REQUIRE_ERROR(open(R"({"a":{"dtype":"F32","shape":[-1],"data_offsets":[0,4]}})", "1234"),
                kInvalidArgument, "shape is not valid");
  REQUIRE_ERROR(open(R"({"a":3})", ""), kInvalidArgument, "no dtype");
  REQUIRE_ERROR(open("{oops", ""), kInvalidArgument, "not valid JSON");
  REQUIRE_ERROR(open("", ""), kInvalidArgument, "not a safetensors file");
}

}  // namespace
}  // namespace chorus::testing
