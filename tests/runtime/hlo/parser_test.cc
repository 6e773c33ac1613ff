#include "chorus/runtime/hlo/parser.h"

#include <absl/strings/str_replace.h>

#include <bit>
#include <random>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/literal.h"
#include "chorus/runtime/hlo/printer.h"
#include "tests/support/paths.h"
#include "tests/support/status.h"

namespace chorus::hlo {
namespace {

using testing::Unwrap;

std::string Sample() {
  return Unwrap(ReadFile(testing::TestFile("runtime/hlo/every_instruction.hlo")));
}

const Instruction& Named(const Module& module, std::string_view name) {
  const std::vector<Instruction*> all = module.entry()->instructions();
  const auto found = std::ranges::find(all, name, &Instruction::name);
  REQUIRE(found != all.end());
  return **found;
}

auto ParseEntry(std::string_view body) { return Parse(Cat("ENTRY e {\n", body, "\n}")); }

Literal Constant(std::string_view shape, std::string_view value) {
  return *Unwrap(ParseEntry(Cat("c = ", shape, " constant(", value, ")")))
              ->entry()
              ->root()
              ->literal();
}

TEST_CASE("attributes are read into their fields") {
  const auto module = Unwrap(Parse(Sample()));
  const auto attributes = [&](std::string_view name) { return Named(*module, name).attributes(); };
  CHECK(module->config().replica_count == 4);
  CHECK(module->config().input_output_alias == std::vector<LeafAlias>{{0, 0, 0}});
  CHECK(module->config().buffer_donor == std::vector<ParameterLeaf>{{1, 1}});
  CHECK(Find(module->config().other, "frontend_attributes") == "{note=\"a, b\"}");
  CHECK(Named(*module, "x").shape() == Shape::Of<float>({4, 8}).WithMemorySpace(1));
  CHECK(attributes("product").dot == DotDims{.lhs_contracting = {1}, .rhs_contracting = {1}});
  CHECK(attributes("product").precision == Precision::kHighest);
  CHECK(attributes("conv").window[1] == WindowDim{3, 1, 2, 2, 1, 2, true});
  CHECK(attributes("conv").convolution ==
        ConvolutionDims{0, 3, 2, 3, 0, 3, {1, 2}, {0, 1}, {1, 2}, 2, 1});
  CHECK(attributes("spread").indexing == IndexingDims{{}, {1}, {1}, {0}, {0}, 2, false, true});
  CHECK(attributes("cut").slice[1] == SliceDim{0, 8, 3});
  CHECK(attributes("padded").padding == std::vector<PaddingDim>{{-1, 1, 0}, {1, 2, 1}});
  CHECK(attributes("total").collective.replica_groups == std::vector<Dims>{{0, 2}, {1, 3}});
  CHECK(attributes("custom").aliasing == std::vector<LeafAlias>{{1, 0, 1}});
  CHECK(attributes("fused").backend_config == R"({"parts":["2"]})");
  CHECK(Named(*module, "unpooled").callee(0)->name() == "greater");
  CHECK(Named(*module, "looped").while_condition()->name() == "never");
  CHECK(Named(*module, "updated").control_predecessors().at(0)->name() == "cut");
  const Metadata& metadata = Named(*module, "product").metadata();
  CHECK(Cat(metadata.op_name, " ", metadata.source_file, ":", metadata.source_line) ==
        "jit(f)/\"dot\" model.py:42");
}

TEST_CASE("what cannot run is marked") {
  const auto module = Unwrap(Parse(Sample()));
  CHECK(Named(*module, "weights").literal() == nullptr);
  CHECK(Named(*module, "novel").opcode() == Opcode::kUnknown);
  CHECK(Named(*module, "novel").opcode_name() == "future-op");
}

TEST_CASE("printed text parses to the same module") {
  const auto module = Unwrap(Parse(Sample()));
  const auto again = Unwrap(Parse(Print(*module)));
  CHECK(Print(*again) == Print(*module));
  CHECK(Print(*module->Clone()) == Print(*module));
  for (const Instruction* it : module->entry()->instructions()) {
    INFO(Print(*it));
    Attributes printed = it->attributes();
    printed.has_opaque_layout = false;  // Tiles are not kept.
    CHECK(Named(*again, it->name()).attributes() == printed);
    CHECK(Named(*again, it->name()).shape() == it->shape());
  }
}

TEST_CASE("line endings, marks and tabs change nothing") {
  const std::string text = Sample(), printed = Print(*Unwrap(Parse(text)));
  for (const std::string& variant :
       {absl::StrReplaceAll(text, {{"\n", "\r\n"}}), "\xEF\xBB\xBF" + text,
        absl::StrReplaceAll(text, {{"  ", "\t"}, {" = ", "\t=\t"}}),
        text.substr(0, text.size() - 1)}) {
    CHECK(Print(*Unwrap(Parse(variant))) == printed);
  }
}

TEST_CASE("replica groups are expanded") {
  const auto groups = [](std::string_view text) {
    const auto module = Unwrap(ParseEntry(
        Cat("x = f32[6] parameter(0) y = f32[6] all-to-all(x), dimensions={0}, replica_groups=",
            text)));
    return module->entry()->root()->attributes().collective.replica_groups;
  };
  const std::vector<Dims> rows = {{0, 1, 2}, {3, 4, 5}}, columns = {{0, 3}, {1, 4}, {2, 5}};
  CHECK(groups("[2,3]<=[6]") == rows);
  CHECK(groups("[3,2]<=[2,3]T(1,0)") == columns);
  CHECK(groups("mesh['a'=2,'b'=3] {'b'}") == rows);
  CHECK(groups("mesh['a'=2,'b'=3] {'a'}") == columns);
  CHECK(groups("mesh['a'=3,'b'=2], device_ids=([2,3]T(1,0)) {'b'}") == columns);
}

TEST_CASE("constants have their exact values") {
  CHECK(Constant("f32[3]", "{0.1, -0, 1e-45}") == Literal::Vector({0.1F, -0.0F, 0x1p-149F}));
  CHECK(Constant("s32[2]{0}", "s32[2] {-2147483648, 7}") == Literal::Vector({INT32_MIN, 7}));
  CHECK(Constant("pred[2]", "{true, 0}") == Literal::Vector({true, false}));
  CHECK(Constant("s4[]", "-8").data<int8_t>()[0] == -8);
  CHECK(Constant("f16[]", "65504").data<uint16_t>()[0] == 0x7BFF);
  CHECK(Constant("f8e4m3fn[]", "-448").bytes()[0] == std::byte{0xFE});
  CHECK(Constant("f32[2,0]", "{ {}, {} }").bytes().empty());
  CHECK(Constant("s32[2,2]{0,1}", "{{1,2},{3,4}}") == Literal::Array({2, 2}, {1, 2, 3, 4}));
  CHECK(std::bit_cast<uint32_t>(Constant("f32[]", "-nan(0x1234)").data<float>()[0]) == 0xFF801234);
}

TEST_CASE("any bits survive printing") {
  using enum ElementType;
  std::mt19937 random(1);
  for (const ElementType type : {kS8, kU16, kS64, kU64, kF16, kBF16, kF32, kF64, kC64, kC128,
                                 kF8E5M2, kF8E4M3FN, kF8E4M3FNUZ, kF8E8M0FNU}) {
    Literal value = Unwrap(Literal::Uninitialized(Shape(type, {20, 50})));
    for (std::byte& byte : value.mutable_bytes()) byte = static_cast<std::byte>(random());
    Module module;
    module.set_entry(module.AddComputation("main"));
    module.entry()->AddConstant(value);
    INFO(Name(type));
    CHECK(*Unwrap(Parse(Print(module)))->entry()->root()->literal() == value);
  }
}

TEST_CASE("a mistake is named, with its place") {
  const std::string x = "x = f32[2] parameter(0)\n";
  const std::pair<std::string, std::string> cases[] = {
      {x + "y = f32[2] add(x, z)", "line 3, column 19: 'z' is not an instruction"},
      {x + "  x = f32[2] negate(x)", "line 3, column 3: the instruction 'x' is defined twice"},
      {x + "y = f32[2] call(x), to_apply=f", "column 30: 'f' is not a computation"},
      {x + "y = f32[2] negate(f32[3] x)", "'x' has the shape f32[2], not f32[3]"},
      {x + "y = f32[2] reverse(x)", "reverse needs the attribute dimensions"},
      {x + "y = f32[2] reverse(x), dimensions={0}, dimensions={0}", "dimensions is given twice"},
      {x + "y = pred[2] compare(x, x), direction=UP",
       "expected one of EQ, NE, LT, LE, GT, GE, found 'UP'"},
      {"x = f33[2] parameter(0)", "line 2, column 5: unknown element type 'f33'"},
      {"x = f32[2,2]{0,0} parameter(0)", "layout"},
      {"x = f32[?] parameter(0)", "arguments of fixed sizes"},
      {"x = f32[] parameter(1)", "lacks parameter 0"},
      {"x = s8[] constant(128)", "'128' is not a value of type s8"},
      {"x = f32[] constant(1e39)", "'1e39' is not a value of type f32"},
      {"x = s32[2] constant({1, 2, 3})", "needs 2 entries, but has more"},
      {"x = f32[99999999999999999999] parameter(0)", "does not fit in 64 bits"},
      {"x = f32[1000000000000] constant({0})", "too short for the 1000000000000 values"},
      {"x = f32[] parameter(4000000000)", "a parameter's number is from 0"},
      {"x = " + std::string(100000, '('), "nest more than 64 deep"},
      {x + "y = f32[2] all-to-all(x), replica_groups=[1,4000000000]<=[4000000000]",
       "from 1 to 65536"},
  };
  for (const auto& [body, message] : cases)
    REQUIRE_ERROR(ParseEntry(body), kInvalidArgument, message);
}

TEST_CASE("other formats are recognised") {
  const std::string way_out = "as_text(\"hlo\")";
  REQUIRE_ERROR(Parse("module @jit_f {\n func.func public @main() {}\n}"), kInvalidArgument,
                "StableHLO");
  REQUIRE_ERROR(Parse("#loc1 = loc(\"x\")\nmodule @jit_f {}"), kInvalidArgument, way_out);
  REQUIRE_ERROR(Parse("\n\x05jit_f\x12\x06main.3"), kInvalidArgument, "HloModuleProto");
  REQUIRE_ERROR(Parse("version https://git-lfs.github.com/spec/v1\n"), kInvalidArgument,
                "git lfs pull");
  REQUIRE_ERROR(Parse("ML\xEFR\x01"), kInvalidArgument, way_out);
  REQUIRE_ERROR(Parse("{ lambda ; a:f32[]. let in (a,) }"), kInvalidArgument, "jaxpr");
  REQUIRE_ERROR(Parse("'HloModule jit_f\\n'"), kInvalidArgument, "in quotes");
  testing::RequireOk(
      Parse("HloModule m, note=\"\x01\"\nENTRY e { ROOT x = f32[] parameter(0) }").status());
  REQUIRE_ERROR(Parse(" \n"), kInvalidArgument, "empty");
}

TEST_CASE("a truncated module is refused") {
  const std::string text = Sample();
  size_t accepted = 0;
  for (size_t size = 0; size < text.size() - 1; ++size)
    accepted += Parse(text.substr(0, size)).ok();
  CHECK(accepted == 0);
}

}  // namespace
}  // namespace chorus::hlo
