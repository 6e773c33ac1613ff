#include "chorus/runtime/compile/pipeline.h"
#include "chorus/runtime/compile/planning.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Origins = std::vector<std::vector<int64_t>>;

// A shard_map over the mesh (a=2, b=2) that sums over b. `before` and `after` are global.
std::string ShardMap(std::string_view before, std::string_view after) {
  return Cat(R"(HloModule m, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["a"=2, "b"=2]>}}
    plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
    body {
      x = s32[1,1] parameter(0)
      ROOT y = s32[1,1] all-reduce(x), channel_id=1, replica_groups={{0,1},{2,3}}, use_global_device_ids=true, to_apply=plus
    }
    ENTRY main {
      p = s32[2,2] parameter(0)
      x = s32[2,2] )",
             before, R"((p)
      local = s32[1,1] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape", custom_call_has_side_effect=true, frontend_attributes={xla.sdy.in_shardings="#sdy.sharding_per_value<[<@mesh, [{\"b\"}, {\"a\"}]>]>",xla.sdy.manual_axes="#sdy<manual_axes{\"a\", \"b\"}>"}
      sum = s32[1,1] call(local), to_apply=body
      y = s32[1,2] custom-call(sum), custom_call_target="xla.sdy.LocalToGlobalShape", custom_call_has_side_effect=true, frontend_attributes={xla.sdy.manual_axes="#sdy<manual_axes{\"a\", \"b\"}>",xla.sdy.out_shardings="#sdy.sharding_per_value<[<@mesh, [{}, {\"a\"}]>]>"}
      ROOT r = s32[1,2] )",
             after, "(y)\n}");
}

TEST_CASE("a mesh gives the replica count and each replica's block") {
  const ProgramSignature signature = Unwrap(MakeHloCompiler()->Inspect(ShardMap("copy", "copy")));
  CHECK(signature.replica_count == 4);
  CHECK(signature.parameters[0].ToString() == "s32[1,1]");
  CHECK(signature.parameter_shardings[0].global.ToString() == "s32[2,2]");
  CHECK(signature.parameter_shardings[0].origins == Origins{{0, 0}, {1, 0}, {0, 1}, {1, 1}});
  CHECK(signature.result_shardings[0].origins == Origins{{0, 0}, {0, 0}, {0, 1}, {0, 1}});
  const auto on_fewer = Unwrap(Machine({.replicas = 2}).Compile(ShardMap("copy", "copy")));
  CHECK(on_fewer->signature().replica_count == 4);
}

TEST_CASE("arithmetic on global arrays runs on every replica") {
  Machine machine({.replicas = 4, .threads = 1, .compiler = kStrict});
  const auto program = Unwrap(machine.Compile(ShardMap("negate", "abs")));
  const Literals whole = {Literal::Array<int32_t>({2, 2}, {1, 2, 30, 40})};
  for (const Literals& results : Unwrap(machine.RunAll(*program, std::vector(4, whole)))) {
    CHECK(results[0].ToString() == Literal::Array<int32_t>({1, 2}, {31, 42}).ToString());
  }
}

TEST_CASE("a nested shard_map gathers within its outer block") {
  const auto cross = [](std::string_view result, const char* target, const char* dims,
                        const char* axis) {
    return Cat(result, ", custom_call_target=\"xla.sdy.", target, "Shape\", frontend_attributes={",
               "xla.sdy.", target == std::string("GlobalToLocal") ? "in" : "out",
               "_shardings=\"#sdy.sharding_per_value<[<@mesh, [", dims, "]>]>\",",
               "xla.sdy.manual_axes=\"#sdy<manual_axes{", axis, "}>\"}\n");
  };
  const char *rows = R"({\"a\"}, {})", *columns = R"({}, {\"b\"})", *a = R"(\"a\")",
             *b = R"(\"b\")";
  Machine machine({.replicas = 4, .threads = 1, .compiler = kStrict});
  const auto program = Unwrap(machine.Compile(
      Cat(R"(HloModule m, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["a"=2, "b"=2]>}})",
          "\nENTRY main { x = s32[2,2] parameter(0)\n",
          cross("row = s32[1,2] custom-call(x)", "GlobalToLocal", rows, a),
          cross("one = s32[1,1] custom-call(row)", "GlobalToLocal", columns, b),
          "minus = s32[1,1] negate(one)\n",
          cross("both = s32[1,2] custom-call(minus)", "LocalToGlobal", columns, b),
          cross("ROOT y = s32[2,2] custom-call(both)", "LocalToGlobal", rows, a), "}")));
  const Literals first = {Literal::Array<int32_t>({1, 2}, {1, 2})},
                 second = {Literal::Array<int32_t>({1, 2}, {3, 4})};
  const auto results = Unwrap(machine.RunAll(*program, {first, first, second, second}));
  CHECK(results[3][0].ToString() == Literal::Array<int32_t>({1, 2}, {-3, -4}).ToString());
}

// Each replica of the mesh (a=2, b=2) multiplies its block of an s32[2] by its own number plus one.
std::string Weighted(std::string_view in, std::string_view out) {
  const auto sharding = [](const char* side, std::string_view rest) {
    return Cat(R"(, frontend_attributes={xla.sdy.manual_axes="#sdy<manual_axes{\"a\", \"b\"}>",)",
               "xla.sdy.", side, R"(_shardings="#sdy.sharding_per_value<[<@mesh, [{\"a\"}])", rest,
               ">]>\"}\n");
  };
  return Cat(R"(HloModule m, frontend_attributes={xla.sdy.meshes={mesh = #sdy.mesh<["a"=2, "b"=2]>}}
    ENTRY main {
      x = s32[2] parameter(0)
      block = s32[1] custom-call(x), custom_call_target="xla.sdy.GlobalToLocalShape")",
             sharding("in", in), R"(
      id = u32[] partition-id()  number = s32[] convert(id)  numbers = s32[1] reshape(number)
      more = s32[1] multiply(block, numbers)  weighted = s32[1] add(block, more)
      ROOT y = s32[2] custom-call(weighted), custom_call_target="xla.sdy.LocalToGlobalShape")",
             sharding("out", out), "}");
}

TEST_CASE("an unreduced array stands for the reduction of its blocks") {
  constexpr const char *kSum = R"(, unreduced={\"b\"})", *kMax = R"(, unreduced=max{\"b\"})";
  const auto [in, out, first, second] = GENERATE_COPY(
      table<std::string, std::string, int, int>({{"", kSum, 3, 70},
                                                 {R"(, replicated={\"b\"})", kMax, 2, 40},
                                                 {kSum, kSum, 1, 30},
                                                 {kMax, kMax, 2, 40}}));
  Machine machine({.replicas = 4, .threads = 1, .compiler = kStrict});
  const Literals one = {Literal::Vector<int32_t>({1})}, ten = {Literal::Vector<int32_t>({10})};
  const auto results =
      Unwrap(machine.RunAll(*Unwrap(machine.Compile(Weighted(in, out))), {one, one, ten, ten}));
  for (int replica = 0; replica < 4; ++replica) {
    CHECK(results[replica][0].AsDouble() == (replica < 2 ? first : second));
  }
}

TEST_CASE("a sharding of an unknown form is refused") {
  const auto [form, message] =
      GENERATE(table<std::string, std::string>({{R"(, skewed={\"b\"})", "skewed"},
                                                {R"(, unreduced=mean{\"b\"})", "mean"},
                                                {R"(, unreduced={\"b\":(1)2})", "parts of an axis"},
                                                {R"(, unreduced={\"c\"})", "no axis c"},
                                                {R"(, unreduced={\"a\"})", "used twice"}}));
  REQUIRE_ERROR(MakeHloCompiler()->Inspect(Weighted("", form)), kInvalidArgument, message);
}

TEST_CASE("a collective's channel says whether it joins partitions") {
  const auto [attributes, want] = GENERATE(table<std::string, int>(
      {{"replica_groups={}", 1},
       {"channel_id=1, replica_groups={{0}}", 2},
       {"channel_id=1, replica_groups={{0},{1}}, use_global_device_ids=true", 1}}));
  Machine machine({.replicas = 2, .threads = 1});
  const auto program = Unwrap(machine.Compile(Cat(R"(HloModule m, num_partitions=2
    plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
    ENTRY main { x = s32[] constant(1)  ROOT y = s32[] all-reduce(x), to_apply=plus, )",
                                                  attributes, " }")));
  CHECK(Unwrap(machine.RunAll(*program, {{}, {}}))[1][0].AsDouble() == want);
}

TEST_CASE("collectives sum 16-bit floats in f32, and tell the two zeros apart") {
  Machine machine({.replicas = 3, .threads = 1, .compiler = kStrict});
  const auto program = Unwrap(machine.Compile(R"(HloModule m
    plus { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT s = bf16[] add(a, b) }
    larger { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT s = f32[] maximum(a, b) }
    ENTRY main {
      x = f32[] parameter(0)  zero = f32[] parameter(1)
      half = bf16[] convert(x)  three = bf16[3] broadcast(half), dimensions={}
      a = bf16[] all-reduce(half), replica_groups={}, to_apply=plus
      b = bf16[1] reduce-scatter(three), replica_groups={}, dimensions={0}, to_apply=plus
      c = f32[] all-reduce(zero), replica_groups={}, to_apply=larger
      ROOT r = (bf16[], bf16[1], f32[]) tuple(a, b, c)
    })"));
  const auto given = [](float x, float zero) {
    return Literals{Literal::Scalar(x), Literal::Scalar(zero)};
  };
  const Literals got =
      Unwrap(machine.RunAll(*program, {given(256, 0), given(1, -0.0), given(1, -0.0)}))[2];
  CHECK(got[0].AsDouble() == 258);
  CHECK(got[1].AsDouble() == 258);
  CHECK(got[2] == Literal::Scalar(0.0F));
}

constexpr std::string_view kCollectives = R"(HloModule m
  plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
  ENTRY main {
    x = s32[2,2] parameter(0)
    id = u32[] replica-id()
    me = s32[] convert(id)
    ids = s32[] all-reduce(me), replica_groups={}, to_apply=plus
    sum = s32[2,2] all-reduce(x), replica_groups={}, to_apply=plus
    twice = s32[2,2] all-reduce(sum), replica_groups={}, to_apply=plus
    all = s32[2,4] all-gather(x), replica_groups={}, dimensions={1}
    part = s32[2,1] reduce-scatter(x), replica_groups={}, dimensions={1}, to_apply=plus
    swapped = s32[2,2] all-to-all(x), replica_groups={}, dimensions={1}
    moved = s32[2,2] collective-permute(x), source_target_pairs={{1,0}}
    ROOT r = (s32[], s32[2,2], s32[2,4], s32[2,1], s32[2,2], s32[2,2]) tuple(ids, twice, all, part, swapped, moved)
  })";

TEST_CASE("collectives work along any dimension") {
  Machine machine({.replicas = 2, .threads = 1, .compiler = kStrict});
  const auto results =
      Unwrap(machine.RunAll(*Unwrap(machine.Compile(kCollectives)),
                            {{Literal::Array<int32_t>({2, 2}, {1, 2, 3, 4})},
                             {Literal::Array<int32_t>({2, 2}, {10, 20, 30, 40})}}));
  std::vector<std::vector<int32_t>> got;
  for (const Literal& x : results[1])
    got.emplace_back(x.data<int32_t>().begin(), x.data<int32_t>().end());
  CHECK(got == std::vector<std::vector<int32_t>>{{1},
                                                 {22, 44, 66, 88},
                                                 {1, 2, 10, 20, 3, 4, 30, 40},
                                                 {22, 44},
                                                 {2, 20, 4, 40},
                                                 {0, 0, 0, 0}});
}

std::string WithRoot(std::string_view root, std::string_view header = "") {
  return Cat("HloModule m", header, R"(
    plus { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT s = s32[] add(a, b) }
    ENTRY main { x = s32[6] parameter(0)  ROOT y = )",
             root, " }");
}

TEST_CASE("a program's replica count is what it states, or implies, or must assume") {
  const auto [root, count] = GENERATE(table<const char*, int>({
      {"s32[6] negate(x)", 0},
      {"u32[] replica-id()", 0},
      {"s32[6] all-reduce(x), replica_groups={}, to_apply=plus", 0},
      {"s32[6] all-reduce(x), replica_groups={{0}}, to_apply=plus", 1},
      {"s32[6] all-reduce(x), replica_groups={{0,3},{1,2}}, to_apply=plus", 4},
      {"s32[12] all-gather(x), replica_groups={}, dimensions={0}", 2},
      {"s32[1] reduce-scatter(x), replica_groups={}, dimensions={0}, to_apply=plus", 6},
      {"(s32[6], s32[6]) all-to-all(x, x), replica_groups={}", 2},
      {"s32[6] all-to-all(x), replica_groups={}, dimensions={0}", 3},
      {"s32[6] collective-broadcast(x), replica_groups={}", 3},
      {"s32[6] collective-permute(x), source_target_pairs={{0,1}}", 3},
      {"s32[6] collective-permute(x), source_target_pairs={{0,4}}", 5},
  }));
  CAPTURE(root);
  const Machine machine({.replicas = 3, .threads = 1, .compiler = kStrict});
  CHECK(Unwrap(machine.Compile(WithRoot(root)))->signature().replica_count == count);
  CHECK(Unwrap(MakeHloCompiler()->Inspect(WithRoot(root))).replica_count == 0);
  if (count != 0) return;
  CHECK(Unwrap(machine.Compile(WithRoot(root, ", replica_count=2")))->signature().replica_count ==
        2);
}

TEST_CASE("collectives that fit no replica count that could be chosen are refused") {
  const Machine machine({.replicas = 4, .threads = 1});
  REQUIRE_ERROR(machine.Compile(WithRoot("s32[6] all-to-all(x), dimensions={0}")), kInvalidArgument,
                "do not fit 4 replicas");
  REQUIRE_ERROR(
      machine.Compile(WithRoot("s32[12] all-gather(x), dimensions={0}", ", replica_count=3")),
      kInvalidArgument, "do not fit 3 replicas");
}

TEST_CASE("a program for two replicas runs on any two, and on no other number") {
  Machine machine({.replicas = 4, .threads = 1, .compiler = kStrict});
  const auto program = Unwrap(machine.Compile(kCollectives));
  const Literals first = {Literal::Array<int32_t>({2, 2}, {1, 2, 3, 4})};
  const Literals second = {Literal::Array<int32_t>({2, 2}, {10, 20, 30, 40})};
  const auto results = Unwrap(machine.RunAll(*program, {first, second}, {3, 1}));
  CHECK(results[0][0] == Literal::Scalar<int32_t>(1));
  CHECK(results[0][2] == Literal::Array<int32_t>({2, 4}, {1, 2, 10, 20, 3, 4, 30, 40}));
  CHECK(results[0][5] == second[0]);
  REQUIRE_ERROR(machine.RunAll(*program, std::vector(4, first)), kInvalidArgument,
                "not compiled for 4 replicas");
}

TEST_CASE("a program of plain all-reduces runs on any number of replicas") {
  constexpr std::string_view kText = R"(HloModule m
    plus { a = u32[] parameter(0)  b = u32[] parameter(1)  ROOT s = u32[] add(a, b) }
    half { a = bf16[] parameter(0)  b = bf16[] parameter(1)  ROOT s = bf16[] add(a, b) }
    ENTRY main {
      x = bf16[] parameter(0)
      id = u32[] replica-id()
      ids = u32[] all-reduce(id), replica_groups={}, to_apply=plus
      sum = bf16[] all-reduce(x), replica_groups={}, to_apply=half
      ROOT r = (u32[], u32[], bf16[]) tuple(id, ids, sum)
    })";
  Machine machine({.replicas = 5, .threads = 1, .compiler = kStrict});
  machine.assumed_replicas = GENERATE(1, 2);
  const auto program = Unwrap(machine.Compile(kText));
  const auto bf16 = [](uint16_t bits) {
    return Literal(Shape(ElementType::kBF16), Literal::Scalar(bits).buffer());
  };
  for (const std::vector<int>& list : {std::vector{2}, {4, 0, 1}, {4, 3, 2, 1, 0}}) {
    const auto count = static_cast<uint32_t>(list.size());
    // Adding ones to 256 one at a time, in bf16, would leave it as it is.
    std::vector<Literals> arguments(count, {bf16(0x3F80)});
    arguments[0] = {bf16(0x4380)};
    const auto results = Unwrap(machine.RunAll(*program, arguments, list));
    for (uint32_t rank = 0; rank < count; ++rank) {
      CHECK(results[rank][0] == Literal::Scalar(rank));
      CHECK(results[rank][1] == Literal::Scalar(count * (count - 1) / 2));
      CHECK(results[rank][2].AsDouble() == 255 + count);
    }
  }
}

TEST_CASE("only independent all-reduces are combined") {
  const compile::PlannedModule planned = Unwrap(compile::PlanForHost(kCollectives));
  std::vector<int> arities;
  for (const hlo::Instruction* instruction : planned.module->entry()->instructions()) {
    if (instruction->opcode() == hlo::Opcode::kAllReduce)
      arities.push_back(instruction->operand_count());
  }
  CHECK(arities == std::vector{2, 1});
}

}  // namespace
}  // namespace chorus::testing
