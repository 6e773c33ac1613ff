// Plans, as the compiler and the runtime carry them out.

#include <numeric>

#include "chorus/runtime/compile/hlo_compiler.h"
#include "chorus/runtime/compile/planning.h"
#include "chorus/runtime/hlo/parser.h"
#include "tests/runtime/plan/random_program.h"
#include "tests/support/rig.h"

namespace chorus::testing {
namespace {

RuntimeOptions With(HloCompilerOptions compiler) {
  compiler.cache_folder = "";
  RuntimeOptions options;
  options.compiler = MakeHloCompiler(compiler);
  return options;
}

Vectors Run(Rig& rig, const std::string& text, const Vectors& arguments) {
  std::vector<Literal> literals;
  for (const auto& argument : arguments) literals.push_back(Literal::Vector<uint32_t>(argument));
  Vectors results;
  for (const Literal& result : Unwrap(rig.client().Run(rig.Must(LoadProgram{text}), literals))) {
    results.emplace_back(result.data<uint32_t>().begin(), result.data<uint32_t>().end());
  }
  return results;
}

// Executes once, and gives the allocator's peak.
int64_t PeakOfRun(const std::string& text) {
  Rig rig(With({}));
  const Program program = rig.Must(LoadProgram{text});
  std::vector<Handle> arguments;
  for (const Shape& shape : program.signature.parameters)
    arguments.push_back(rig.Put(Unwrap(Literal::Zeros(shape))));
  rig.Must(Execute{.program = program.id, .arguments = arguments, .reply = ReplyWhen::kDone});
  return rig.Memory().peak_bytes;
}

TEST_CASE("random programs give the same results with reuse and poison as with no reuse") {
  const char* seeds = std::getenv("CHORUS_TEST_SEEDS");
  Rig poisoned(With({.poison_dead_buffers = true})), spacious(With({.reuse_buffers = false}));
  for (int seed = 0; seed < (seeds != nullptr ? std::atoi(seeds) : 25); ++seed) {
    INFO("seed " << seed);
    const std::string text = RandomProgram(seed);
    const auto module = Unwrap(hlo::Parse(text));
    const Vectors arguments = RandomArguments(*module, seed);
    const Vectors expected = Evaluate(*module->entry(), arguments);
    REQUIRE(Run(spacious, text, arguments) == expected);
    REQUIRE(Run(poisoned, text, arguments) == expected);
  }
}

TEST_CASE("the allocator peaks at the planned bytes") {
  const std::string text = R"(HloModule m, input_output_alias={{0}: (0, {})}
    ENTRY e {
      w = f32[64,64] parameter(0)  x = f32[512,64] parameter(1)
      a = f32[512,64] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      b = f32[512,512] dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
      c = f32[512,64] dot(b, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      d = f32[64,64] dot(c, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}
      next = f32[64,64] subtract(w, d)
      ROOT r = (f32[64,64], f32[512,64]) tuple(next, c)
    })";
  const plan::Statistics planned = Unwrap(compile::PlanForHost(text)).plan.statistics();
  CHECK(planned.temp_bytes > 0);
  CHECK(PeakOfRun(text) == planned.total_bytes - planned.constants.bytes);
}

TEST_CASE("a temporary is allocated in the memory space that its shape names") {
  Rig rig(With({}));
  const std::string text = R"(ENTRY e {
    x = f32[256,256] parameter(0)
    a = f32[256,256]{1,0:S(100)} dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT b = f32[256,256] dot(a, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  })";
  const Literal zeros = Unwrap(Literal::Zeros(Shape::Of<float>({256, 256})));
  CHECK(rig.Get(rig.Run(rig.Load(text), {rig.Put(zeros)})) == zeros);
  CHECK(rig.Must(GetStatistics{}).replicas[0].unified_memory.peak_bytes == 4 * 256 * 256);
}

TEST_CASE("a scan that changes one element in each layer of a donated stack needs no second one") {
  const std::string text = R"(HloModule m, input_output_alias={{0}: (0, {})}
    more {
      s = (s32[], u32[3,4096], u32[3,4096], u32[1]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      limit = s32[] constant(3)  ROOT go = pred[] compare(i, limit), direction=LT
    }
    layer {
      s = (s32[], u32[3,4096], u32[3,4096], u32[1]) parameter(0)
      i = s32[] get-tuple-element(s), index=0  from = u32[3,4096] get-tuple-element(s), index=1
      to = u32[3,4096] get-tuple-element(s), index=2  carry = u32[1] get-tuple-element(s), index=3
      zero = s32[] constant(0)  one = s32[] constant(1)  next = s32[] add(i, one)
      taken = u32[1,4096] dynamic-slice(from, i, zero), dynamic_slice_sizes={1,4096}
      old = u32[4096] reshape(taken)
      new = u32[4096] dynamic-update-slice(old, carry, i)
      neighbour = u32[1] dynamic-slice(new, next), dynamic_slice_sizes={1}
      part = u32[1,4096] reshape(new)
      filled = u32[3,4096] dynamic-update-slice(to, part, i, zero)
      ROOT r = (s32[], u32[3,4096], u32[3,4096], u32[1]) tuple(next, from, filled, neighbour)
    }
    ENTRY e {
      flat = u32[12288] parameter(0)  first = u32[1] parameter(1)  stack = u32[3,4096] reshape(flat)
      zero = s32[] constant(0)  none = u32[] constant(0)
      empty = u32[3,4096] broadcast(none), dimensions={}
      start = (s32[], u32[3,4096], u32[3,4096], u32[1]) tuple(zero, stack, empty, first)
      end = (s32[], u32[3,4096], u32[3,4096], u32[1]) while(start), condition=more, body=layer
      filled = u32[3,4096] get-tuple-element(end), index=2  out = u32[12288] reshape(filled)
      last = u32[1] get-tuple-element(end), index=3
      ROOT r = (u32[12288], u32[1]) tuple(out, last)
    })";
  CHECK(Unwrap(compile::PlanForHost(text)).plan.statistics().temp_bytes < 4096);
  std::vector<uint32_t> stack(12288);
  std::iota(stack.begin(), stack.end(), 0);
  std::vector<uint32_t> expected = stack;
  expected[0] = 77, expected[4097] = 1, expected[8194] = 4098;
  Rig rig(With({}));
  CHECK(Run(rig, text, {stack, {77}}) == Vectors{expected, {8195}});
}

TEST_CASE("a donated array that is updated, read in a loop and updated again is never copied") {
  const std::string text = R"(HloModule m, input_output_alias={{}: (0, {})}
    plus { a = u32[] parameter(0)  b = u32[] parameter(1)  ROOT c = u32[] add(a, b) }
    small {
      s = (u32[], u32[65536]) parameter(0)  sum = u32[] get-tuple-element(s), index=0
      limit = u32[] constant(20)  ROOT go = pred[] compare(sum, limit), direction=LT
    }
    accumulate {
      s = (u32[], u32[65536]) parameter(0)
      sum = u32[] get-tuple-element(s), index=0  x = u32[65536] get-tuple-element(s), index=1
      zero = u32[] constant(0)  all = u32[] reduce(x, zero), dimensions={0}, to_apply=plus
      next = u32[] add(sum, all)
      ROOT r = (u32[], u32[65536]) tuple(next, x)
    }
    ENTRY e {
      x = u32[65536] parameter(0)
      zero = u32[] constant(0)  one = u32[] constant(1)  seven = u32[1] constant({7})
      y = u32[65536] dynamic-update-slice(x, seven, zero)
      start = (u32[], u32[65536]) tuple(zero, y)
      end = (u32[], u32[65536]) while(start), condition=small, body=accumulate
      sum = u32[] get-tuple-element(end), index=0  patch = u32[1] reshape(sum)
      same = u32[65536] get-tuple-element(end), index=1
      ROOT z = u32[65536] dynamic-update-slice(same, patch, one)
    })";
  CHECK(PeakOfRun(text) < 4 * 65536 + 1024);
  Rig rig(With({.poison_dead_buffers = true}));
  Vectors expected = {std::vector<uint32_t>(65536)};
  const Vectors results = Run(rig, text, expected);
  expected[0][0] = 7;
  expected[0][1] = 21;
  CHECK((results == expected));
}

}  // namespace
}  // namespace chorus::testing
