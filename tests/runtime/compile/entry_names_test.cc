#include "chorus/runtime/compile/pipeline.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kProgram = R"(HloModule f
ENTRY main {
  params__layers___0___w_q__.1 = f32[] parameter(0)
  caches_12_.1 = f32[] parameter(1)
  stack_3___Dense_0__.7 = f32[] parameter(2)
  Arg_3.4 = f32[] parameter(3)
  p = f32[] parameter(4), metadata={op_name="state.params[\'a.b\'][2]"}
  ROOT both = (f32[], f32[]) tuple(p, p)
}
)";

TEST_CASE("parameters have JAX's paths as names, with or without debug information") {
  const ProgramSignature signature = Unwrap(compile::ReadProgram(kProgram)).signature;
  CHECK(signature.parameter_names == Names{"params.layers.0.w_q", "caches.12", "stack.3.Dense_0",
                                           "Arg_3", "state.params.a.b.2"});
  CHECK(signature.result_names.empty());
}

TEST_CASE("results have the names that a comment gives them") {
  const auto with = [](const char* list) {
    return compile::ReadProgram(Cat(kProgram, "// results: ", list));
  };
  CHECK(Unwrap(with("[\"['loss']\", \".state[0]\"]\r\n")).signature.result_names ==
        Names{"loss", "state.0"});
  for (const char* list : {R"(["one"])", R"(["one", 2])", R"(["one", "two")"})
    REQUIRE_ERROR(with(list), kInvalidArgument, "a JSON list of 2 strings");
}

}  // namespace
}  // namespace chorus::testing
