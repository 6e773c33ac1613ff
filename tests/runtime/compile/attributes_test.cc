// Each attribute is honoured, changes nothing, or is refused.

#include <cmath>
#include <numeric>

#include "chorus/runtime/compile/pipeline.h"
#include "chorus/runtime/compile/planning.h"
#include "chorus/runtime/device/memory_space.h"
#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

using Ints = std::vector<int32_t>;

Ints IntsOf(const Literal& x) { return {x.data<int32_t>().begin(), x.data<int32_t>().end()}; }

std::string Module(std::string_view entry, std::string_view header = "") {
  return Cat("HloModule m", header, "\n",
             "plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n",
             "ENTRY main { x = f32[2,2] parameter(0)\n", entry, "\n}");
}

absl::Status Load(const std::string& text) {
  const Kernel idle = [](const KernelCall&) { return absl::OkStatus(); };
  return Machine({.kernels = {{"mine", idle}}}).Compile(text).status();
}

TEST_CASE("what is not understood is refused at load") {
  const auto [entry, message] = GENERATE(table<std::string, std::string>({
      {"ROOT y = f32[2,2] negate(x), saturate=true", "the attribute saturate of negate (line 4)"},
      {"ROOT y = f32[2,2] negate(x), dimensions={0}", "the attribute dimensions of negate"},
      {"ROOT y = f32[2,2] negate(x), sharding={skewed}", "a sharding of the form skewed"},
      {"ROOT y = f32[2,2] copy(x), knob=1", "the attribute knob of copy"},
      {"ROOT y = f32[2,2] negate(x), frontend_attributes={_xla_new=\"1\"}", "attribute _xla_new"},
      {"ROOT y = f32[2,2]{1,0:S(9)} negate(x)", "the memory space S(9)"},
      {"ROOT y = f32[4]{0:T(8)} bitcast(x)", "a bitcast of a tiled layout"},
      {"ROOT y = f32[2,2,2,2] dot(x, x), algorithm=dot_new", "algorithm=dot_new"},
      {"ROOT y = f32[2,2] exponential(x), result_accuracy={tolerance={atol=0,rtol=1e-12,ulps=0}}",
       "result_accuracy"},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="annotate_device_placement", frontend_attributes={_xla_buffer_placement="tape"})",
       "the memory kind \"tape\""},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="mine", literal=f32[] 3)",
       "the attribute literal"},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="mine", called_computations={plus})",
       "with computations"},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="mine", operand_layout_constraints={f32[2,2]{1,0:T(8,128)}})",
       "tiled"},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="mine", operand_layout_constraints={f32[4]{0}})",
       "do not fit"},
      {R"(ROOT y = (f32[2,2], s32[]) custom-call(x), custom_call_target="lapack_spotrf_ffi", backend_config={uplo = 76 : ui8}, operand_layout_constraints={f32[2,2]{1,0}})",
       "not column-major"},
      {R"(ROOT y = (f32[2,2], s32[]) custom-call(x), custom_call_target="lapack_spotrf_ffi", backend_config={uplo = 76 : ui8, shift = 1 : ui8})",
       "lapack_spotrf_ffi"},
      {R"(ROOT y = f32[2,2] custom-call(x), custom_call_target="SPMDFullToShardShape")",
       "jax_use_shardy_partitioner"},
  }));
  CAPTURE(entry);
  REQUIRE_ERROR(Load(Module(entry)), kUnimplemented, message);
}

TEST_CASE("a module's own attributes are checked, and refused modules can still be planned") {
  const std::string text = Module("ROOT y = f32[2,2] negate(x), knob=1", ", fast_math=true");
  REQUIRE_ERROR(Load(text), kUnimplemented,
                "knob of negate (line 4); the module attribute fast_math");
  REQUIRE_OK(compile::PlanForHost(text));
}

TEST_CASE("hints and the user's own labels change nothing") {
  const Literals got = Unwrap(Machine().Run(Module(R"(
      a = f32[2,2]{0,1:T(8,128)S(1)} negate(x), sharding={devices=[2,1]<=[2]}, frontend_attributes={layer="first",_xla_compute_type="host"}
      b = f32[2,2] custom-call(a), custom_call_target="annotate_device_placement", custom_call_has_side_effect=true, frontend_attributes={_xla_buffer_placement="device"}
      alike = () custom-call(b), custom_call_target="xla.sdy.ShardingGroup", custom_call_has_side_effect=true
      ROOT c = f32[2,2] dot(b, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, algorithm=dot_bf16_bf16_f32_x6)"),
                                            {Literal::Array<float>({2, 2}, {1, 2, 3, 4})}));
  CHECK(got[0] == Literal::Array<float>({2, 2}, {-7, -10, -15, -22}));
}

TEST_CASE("a request for accuracy is met") {
  std::vector<float> x, want;
  for (int k = 0; k < 1000; ++k) {
    x.push_back(static_cast<float>(k) / 300);
    want.push_back(static_cast<float>(std::tanh(static_cast<double>(x.back()))));
  }
  const std::string accuracy = GENERATE("{mode=highest}", "{tolerance={atol=0,rtol=0,ulps=1}}");
  const Literals got =
      Unwrap(Machine().Run(Cat("HloModule m\nENTRY main { x = f32[1000] parameter(0)\n",
                               "ROOT y = f32[1000] tanh(x), result_accuracy=", accuracy, " }"),
                           {Literal::Vector<float>(x)}));
  CHECK((got[0] == Literal::Vector<float>(want)));
  const Literals sum = Unwrap(Machine().Run(R"(HloModule m
    ENTRY main {
      x = f32[3] constant({1e8, 1, -1e8})  y = f32[3] constant({1, 1, 1})
      ROOT z = f32[] dot(x, y), lhs_contracting_dims={0}, rhs_contracting_dims={0}, algorithm=dot_f64_f64_f64
    })"));
  CHECK(sum[0].AsDouble() == 1);
}

TEST_CASE("a kernel gets and gives its arrays in the layouts that the call asks for") {
  Ints seen;
  std::string shapes;
  const Kernel kernel = [&](const KernelCall& call) {
    const std::span<int32_t> input = call.inputs[0].as<int32_t>();
    seen.assign(input.begin(), input.end());
    for (const auto& buffers : {call.inputs, call.outputs}) {
      for (const KernelBuffer& buffer : buffers) shapes += buffer.shape->ToString() + " ";
    }
    std::iota(call.outputs[1].as<int32_t>().begin(), call.outputs[1].as<int32_t>().end(), 0);
    for (int32_t& element : call.outputs[0].as<int32_t>()) element *= 10;
    return absl::OkStatus();
  };
  const Literals got = Unwrap(Machine({.compiler = kStrict, .kernels = {{"mine", kernel}}})
                                  .Run(R"(HloModule m
    ENTRY main {
      x = s32[2,3] parameter(0)
      ROOT y = (s32[2,3]{0,1}, s32[2,1,3]{0,2,1}) custom-call(x), custom_call_target="mine", operand_layout_constraints={s32[2,3]{0,1}}, output_to_operand_aliasing={{0}: (0, {})}
    })",
                                       {Literal::Array<int32_t>({2, 3}, {1, 2, 3, 4, 5, 6})}));
  CHECK(seen == Ints{1, 4, 2, 5, 3, 6});
  CHECK(shapes == "s32[2,3]{0,1} s32[2,3]{0,1} s32[2,1,3]{0,2,1} ");
  CHECK(IntsOf(got[0]) == Ints{10, 20, 30, 40, 50, 60});
  CHECK(IntsOf(got[1]) == Ints{0, 2, 4, 1, 3, 5});
}

TEST_CASE("memory spaces have XLA's numbers") {
  for (const int space : {0, 1, 2, 7}) CHECK(KindOfMemorySpace(space) == MemoryKind::kDevice);
  for (const int space : {5, 6}) CHECK(KindOfMemorySpace(space) == MemoryKind::kPinnedHost);
  CHECK(KindOfMemorySpace(100) == MemoryKind::kUnified);
}

TEST_CASE("results and parameters are where the program places them") {
  const std::string text = Module(R"(
      a = f32[2,2] negate(x)
      b = f32[2,2] custom-call(a), custom_call_target="annotate_device_placement", custom_call_has_side_effect=true, frontend_attributes={_xla_buffer_placement="pinned_host"}
      ROOT r = (f32[2,2], f32[2,2], f32[2,2]) tuple(b, a, x))",
                                  ", entry_computation_layout={(f32[2,2]{1,0:S(5)})->(f32[2,2], "
                                  "f32[2,2], f32[2,2]{1,0:S(100)})}");
  const ProgramSignature signature = Unwrap(MakeHloCompiler()->Inspect(text));
  CHECK(signature.parameters[0].ToString() == "f32[2,2]{1,0:S(5)}");
  CHECK(signature.result.ToString() == "(f32[2,2]{1,0:S(5)}, f32[2,2], f32[2,2]{1,0:S(100)})");
  const Literals got = Unwrap(
      Machine({.compiler = kStrict}).Run(text, {Literal::Array<float>({2, 2}, {1, 2, 3, 4})}));
  CHECK(got[0] == Literal::Array<float>({2, 2}, {-1, -2, -3, -4}));
}

TEST_CASE("what a loop offloads takes no device memory") {
  constexpr std::string_view kText = R"(HloModule m
    more {
      s = (s32[], f32[256], f32[64,256]) parameter(0)
      i = s32[] get-tuple-element(s), index=0  n = s32[] constant(64)
      ROOT r = pred[] compare(i, n), direction=LT
    }
    step {
      s = (s32[], f32[256], f32[64,256]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      h = f32[256] get-tuple-element(s), index=1
      saved = f32[64,256] get-tuple-element(s), index=2
      zero = s32[] constant(0)  one = s32[] constant(1)
      away = f32[256] custom-call(h), custom_call_target="MoveToHost"
      row = f32[1,256] reshape(away)
      all = f32[64,256] dynamic-update-slice(saved, row, i, zero)
      j = s32[] add(i, one)  next = f32[256] add(h, h)
      ROOT r = (s32[], f32[256], f32[64,256]) tuple(j, next, all)
    }
    ENTRY main {
      x = f32[256] parameter(0)
      zero = s32[] constant(0)  blank = f32[] constant(0)
      saved = f32[64,256] broadcast(blank), dimensions={}
      start = (s32[], f32[256], f32[64,256]) tuple(zero, x, saved)
      end = (s32[], f32[256], f32[64,256]) while(start), condition=more, body=step
      all = f32[64,256] get-tuple-element(end), index=2
      corner = f32[1,1] slice(all), slice={[3:4], [0:1]}
      ROOT r = f32[1,1] custom-call(corner), custom_call_target="MoveToDevice"
    })";
  const compile::PlannedModule planned = Unwrap(compile::PlanForHost(kText));
  CHECK(planned.plan.temp_bytes(MemoryKind::kPinnedHost) == 64 * 256 * 4);
  CHECK(planned.plan.temp_bytes(MemoryKind::kDevice) < 4096);
  const Literal x = Literal::Vector<float>(std::vector<float>(256, 1));
  CHECK(Unwrap(Machine({.compiler = kStrict}).Run(kText, {x}))[0].AsDouble() == 8);
}

}  // namespace
}  // namespace chorus::testing
