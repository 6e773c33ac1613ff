#include "chorus/runtime/hlo/verifier.h"

#include "chorus/runtime/hlo/parser.h"
#include "tests/support/status.h"

namespace chorus::hlo {
namespace {

using testing::Unwrap;

std::string WithOperands(std::string_view instruction, std::string_view header = "") {
  return Cat("HloModule m", header, R"(
plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
same { ROOT a = f32[4,8] parameter(0) }
ENTRY e {
  x = f32[4,8] parameter(0)
  s = f32[] parameter(1)
  i = s32[] parameter(2)
  rows = s32[3,1] parameter(3)
  image = f32[1,8,4] parameter(4)
  kernel = f32[3,4,2] parameter(5)
  t = (f32[4,8], f32[]) tuple(x, s)
  ROOT y = )",
             instruction, "\n}");
}

TEST_CASE("each rule refuses what breaks it") {
  const std::string gather = "gather(x, rows), collapsed_slice_dims={0}, index_vector_dim=1, ";
  const std::string convolution = "convolution(image, kernel), dim_labels=b0f_0io->b0f, ";
  const std::pair<std::string, std::string> cases[] = {
      {"f32[4,8] add(x, s)",
       "line 12, column 8: add 'y': operand 1 ('s') is f32[], but should be f32[4,8]"},
      {"f32[4,8] add(x)", "it needs 2 operands, but has 1"},
      {"f32[4,8] negate(t)", "not an array"},
      {"f32[4,8] and(x, x)", "not defined for f32"},
      {"s32[] exponential(i)", "not defined for s32"},
      {"f32[] compare(s, s), direction=EQ", "should be pred[]"},
      {"pred[] compare(s, s), direction=EQ, type=SIGNED", "does not suit f32"},
      {"f32[] select(s, s, s)", "should be pred[]"},
      {"f32[4] iota(), iota_dimension=1", "rank 1"},
      {"f32[8,4] broadcast(x), dimensions={0,1}", "should be f32[4,8]"},
      {"f32[31] reshape(x)", "cannot be reshaped"},
      {"f64[4,8] bitcast(x)", "differ in size"},
      {"f64[4] bitcast-convert(x)", "should be 2"},
      {"f32[4,4] transpose(x), dimensions={0,0}", "must be distinct"},
      {"f32[4,9] slice(x), slice={[0:4], [0:9]}", "not within dimension 1"},
      {"f32[4,8] slice(x), slice={[0:4], [0:8:0]}", "not within dimension 1"},
      {"f32[4,8] pad(x, s), padding=0_0x0_0_9223372036854775807", "out of range"},
      {"f32[5,8] concatenate(x, s), dimensions={0}", "operand 1"},
      {"f32[1,8] dynamic-slice(x, i), dynamic_slice_sizes={1,8}",
       "number of indices is 1, but should be 2"},
      {"f32[5,8] dynamic-slice(x, i, i), dynamic_slice_sizes={5,8}", "does not fit"},
      {"f32[4,8] dynamic-update-slice(x, x, s, s)", "should be s32[]"},
      {"f32[3,8] " + gather + "offset_dims={1}, start_index_map={2}, slice_sizes={1,8}", "rank 2"},
      {"f32[3,8] " + gather + "offset_dims={2}, start_index_map={0}, slice_sizes={1,8}",
       "window dimensions"},
      {"f32[3,8] " + gather + "offset_dims={1}, start_index_map={0}, slice_sizes={2,8}",
       "is collapsed"},
      {"f32[4,8] scatter(x, rows, x), update_window_dims={1}, inserted_window_dims={0}, "
       "scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus",
       "should be f32[3,8]"},
      {"f32[4,8] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "do not match"},
      {"f32[1,7,2] " + convolution + "window={size=2}", "differs from that of the kernel"},
      {"f32[1,8,2] " + convolution + "window={size=3}", "should be f32[1,6,2]"},
      {"f32[1,6,2] " + convolution + "window={size=3 stride=0}", "out of range"},
      {"f32[1,6,2] " + convolution + "window={size=3}, feature_group_count=2", "4 features"},
      {"f32[4] reduce(x, s), dimensions={1}", "1 called computations"},
      {"f32[4] reduce(x, s), dimensions={1}, to_apply=same", "has 1 parameters, but is given 2"},
      {"f32[4,8] sort(x), dimensions={1}, to_apply=plus", "should be pred[]"},
      {"(f32[4,9], s32[4,9]) topk(x), k=9", "does not fit"},
      {"f32[4,8] cholesky(x)", "square"},
      {"f32[] get-tuple-element(t), index=2", "no element 2"},
      {"f32[4,8] while(x), condition=same, body=same", "should be pred[]"},
      {"f32[4,8] conditional(i, x), branch_computations={same, same}", "number of operands"},
      {"f32[4,8] call(s), to_apply=same", "parameter 0 of 'same'"},
      {"f32[4,8] all-reduce(x), replica_groups={{0,1},{1,2}}, to_apply=plus", "repeat a replica"},
      {"f32[4,8] all-reduce(x), replica_groups={{0,5}}, to_apply=plus", "leave out"},
      {"f32[12,8] all-gather(x), replica_groups={{0,1}}, dimensions={0}", "should be f32[8,8]"},
      {"f32[4,8] all-to-all(x), replica_groups={{0,1,2}}, dimensions={0}", "cannot be split"},
      {"f32[4,8] collective-permute(x), source_target_pairs={{0,1},{2,1}}", "repeats"},
      {"token[] outfeed(x, s)", "should be token[]"},
      {"f32[] custom-call(x), custom_call_target=\"f\", output_to_operand_aliasing={{}: (0, {})}",
       "cannot alias"},
  };
  for (const auto& [instruction, message] : cases) {
    INFO(instruction);
    REQUIRE_ERROR(Parse(WithOperands(instruction)), kInvalidArgument, message);
  }
}

TEST_CASE("donations must fit") {
  const auto parse = [](std::string_view aliases) {
    return Parse(WithOperands("(f32[4,8], f32[4,8]) tuple(x, x)",
                              Cat(", input_output_alias={", aliases, "}")));
  };
  REQUIRE_OK(parse("{1}: (0, {})"));
  REQUIRE_ERROR(parse("{0}: (1, {})"), kInvalidArgument, "cannot alias argument 1, which is f32[]");
  REQUIRE_ERROR(parse("{0}: (0, {}), {1}: (0, {})"), kInvalidArgument, "aliased twice");
  REQUIRE_ERROR(parse("{2}: (0, {})"), kInvalidArgument, "has no element {2}");
  REQUIRE_ERROR(parse("{0}: (9, {})"), kInvalidArgument, "no argument 9");
}

TEST_CASE("calls are limited in depth and in expansion") {
  const auto nested = [](int depth, std::string_view more) {
    std::string text = "f0 { x = f32[] parameter(0) }\n";
    for (int i = 1; i < depth; ++i) {
      text += Cat("f", i, " { x = f32[] parameter(0) y = f32[] call(x), to_apply=f", i - 1);
      text += more.empty() ? " }\n" : Cat(more, i - 1, " }\n");
    }
    return Parse(text);
  };
  REQUIRE_OK(nested(kMaxCallDepth, ""));
  REQUIRE_ERROR(nested(kMaxCallDepth + 1, ""), kResourceExhausted, "nest");
  REQUIRE_ERROR(nested(100, " z = f32[] call(y), to_apply=f"), kResourceExhausted, "expanded");
}

TEST_CASE("a broken graph is caught") {
  const auto module = Unwrap(Parse(WithOperands("f32[4,8] call(x), to_apply=same")));
  Instruction* root = module->entry()->root();
  SECTION("a cycle") {
    root->SetOperand(0, root);
    REQUIRE_ERROR(Verify(*module), kInvalidArgument, "cycle");
  }
  SECTION("an operand from elsewhere") {
    root->SetOperand(0, root->callee()->root());
    REQUIRE_ERROR(Verify(*module), kInvalidArgument, "another computation");
  }
  SECTION("recursion") {
    root->set_callees({module->entry()});
    REQUIRE_ERROR(Verify(*module), kInvalidArgument, "recursive");
  }
}

}  // namespace
}  // namespace chorus::hlo
