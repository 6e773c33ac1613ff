#include "chorus/runtime/plan/plan.h"

#include <absl/strings/str_replace.h>

#include "chorus/runtime/hlo/parser.h"
#include "chorus/runtime/hlo/verifier.h"
#include "tests/support/status.h"

namespace chorus::plan {
namespace {

using testing::Unwrap;

// Of the shape that these tests call A.
constexpr int64_t kArray = 4096;

const Options kAsWritten = {
    .ordering = [](const hlo::Computation&) { return Ordering::kAsWritten; }};

constexpr std::string_view kHelpers = R"(
plus { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = f32[] add(a, b) }
more { s = (pred[], $A, $A) parameter(0) ROOT go = pred[] get-tuple-element(s), index=0 }
same { ROOT x = $A parameter(0) }
patched {
  x = $A parameter(0)  one = f32[1] constant({1})  i = s32[] constant(3)
  ROOT y = $A dynamic-update-slice(x, one, i)
})";

struct Planned {
  explicit Planned(std::string_view text, const Options& options = {},
                   std::string_view aliases = "") {
    const std::string whole =
        Cat("HloModule m, input_output_alias={", aliases, "}", kHelpers, "\n", text);
    module = Unwrap(hlo::Parse(absl::StrReplaceAll(whole, {{"$A", "f32[1024]"}})));
    plan = Unwrap(MakePlan(*module, options));
    REQUIRE_OK(hlo::Verify(*module));
    REQUIRE_OK(VerifyPlan(plan, options));
  }

  const hlo::Instruction& operator[](std::string_view name) const {
    const std::vector<hlo::Instruction*> all = module->entry()->instructions();
    const auto found = std::ranges::find(all, name, &hlo::Instruction::name);
    REQUIRE(found != all.end());
    return **found;
  }
  Slice slice(std::string_view name, int64_t leaf = 0) const {
    return plan.slice((*this)[name], leaf);
  }
  int64_t temp_bytes() const { return plan.statistics().temp_bytes; }
  int64_t copied_arrays() const { return plan.statistics().inserted_copies.bytes / kArray; }

  std::unique_ptr<hlo::Module> module;
  Plan plan;
};

// A loop over the entry's parameters a and b, whose body gives `next` from x and y.
std::string Loop(std::string_view body, std::string_view next) {
  return Cat(R"(body {
    s = (pred[], $A, $A) parameter(0)  stop = pred[] constant(false)
    x = $A get-tuple-element(s), index=1  y = $A get-tuple-element(s), index=2
    )",
             body, " ROOT r = (pred[], $A, $A) tuple(stop, ", next, R"()
  }
  e {
    a = $A parameter(0)  b = $A parameter(1)  go = pred[] parameter(2)
    start = (pred[], $A, $A) tuple(go, a, b)
    ROOT end = (pred[], $A, $A) while(start), condition=more, body=body
  })");
}
constexpr std::string_view kDonateBoth = "{1}: (0, {}), {2}: (1, {})";

TEST_CASE("an elementwise chain runs in its result") {
  const char* text = "e { x = $A parameter(0) a = $A sine(x) b = $A negate(a) c = $A add(b, x) }";
  const Planned planned(text);
  CHECK(planned.temp_bytes() == 0);
  CHECK(planned.slice("a") == planned.slice("c"));
  CHECK(Planned(text, {.reuse = false}).temp_bytes() == 2 * kArray);
  const Options apart = {
      .may_share = [](const hlo::Instruction&, const hlo::LeafAlias&) { return false; }};
  CHECK(Planned(text, apart).temp_bytes() == kArray);
}

TEST_CASE("a fusion shares only an operand that it reads where it writes") {
  const auto temp_bytes = [](std::string_view inside) {
    return Planned(Cat("f { p = $A parameter(0) ", inside, R"( }
      e { x = $A parameter(0) a = $A sine(x) ROOT b = $A fusion(a), kind=kLoop, calls=f })"))
        .temp_bytes();
  };
  CHECK(temp_bytes("q = $A negate(p) r = $A add(p, q)") == 0);
  CHECK(
      temp_bytes(
          "u = f32[1] constant({1}) i = s32[] constant(0) r = $A dynamic-update-slice(p, u, i)") ==
      0);
  CHECK(temp_bytes("q = $A reverse(p), dimensions={0} r = $A add(p, q)") == kArray);
}

TEST_CASE("temporaries stay side by side in a result that is not yet written") {
  const Planned planned(R"(e {
    x = $A parameter(0)  zero = f32[] constant(0)
    a = $A reverse(x), dimensions={0}  b = $A reverse(a), dimensions={0}
    sum = f32[] reduce(b, zero), dimensions={0}, to_apply=plus
    ROOT r = f32[2048] broadcast(sum), dimensions={}
  })");
  CHECK(planned.temp_bytes() == 64);
  CHECK(planned.plan.statistics().temporaries_in_results.bytes == 2 * kArray);
}

TEST_CASE("each result has memory of its own") {
  const Planned planned(R"(e {
    x = $A parameter(0)  c = $A constant({...})  y = $A sine(x)  t = token[] after-all()
    pair = ($A, $A) tuple(y, y)
    ROOT r = ($A, ($A, $A), token[], $A) tuple(x, pair, t, c)
  })");
  CHECK(planned.copied_arrays() == 3);
  CHECK(planned.plan.statistics().results.bytes == 4 * kArray);
}

TEST_CASE("an update is in place exactly when its operand may be destroyed") {
  const char* update = "e { x = $A parameter(0) ROOT y = $A call(x), to_apply=patched }";
  CHECK(Planned(update).copied_arrays() == 1);
  CHECK(Planned(update, {}, "{}: (0, {})").copied_arrays() == 0);

  const char* read_later = R"(e {
    x = $A parameter(0)
    y = $A custom-call(x), custom_call_target="f", output_to_operand_aliasing={{}: (0, {})}
    old = f32[1] slice(x), slice={[0:1]}
    ROOT r = ($A, f32[1]) tuple(y, old)
  })";
  CHECK(Planned(read_later, {}, "{0}: (0, {})").copied_arrays() == 0);
  CHECK(Planned(read_later, kAsWritten, "{0}: (0, {})").copied_arrays() > 0);
}

TEST_CASE("loops copy only what they must") {
  CHECK(Planned(Loop("z = $A add(x, y)", "z, y"), {}, kDonateBoth).copied_arrays() == 0);
  CHECK(Planned(Loop("z = $A sine(x) w = $A add(x, y)", "z, w"), {}, kDonateBoth).copied_arrays() ==
        0);
  CHECK(
      Planned(Loop("z = $A reverse(x), dimensions={0}", "z, y"), {}, kDonateBoth).copied_arrays() ==
      1);
  const Planned swap(Loop("", "y, x"), {}, kDonateBoth);
  CHECK(swap.copied_arrays() == 3);
  CHECK(swap.temp_bytes() < kArray + 200);
}

TEST_CASE("a donated array is updated, read in a loop and updated again, all in place") {
  const Planned planned(R"(
    small { s = (f32[], $A) parameter(0)  sum = f32[] get-tuple-element(s), index=0
            limit = f32[] constant(100)  ROOT go = pred[] compare(sum, limit), direction=LT }
    accumulate {
      s = (f32[], $A) parameter(0)
      sum = f32[] get-tuple-element(s), index=0  x = $A get-tuple-element(s), index=1
      next = f32[] reduce(x, sum), dimensions={0}, to_apply=plus
      ROOT r = (f32[], $A) tuple(next, x)
    }
    e {
      x = $A parameter(0)  zero = f32[] constant(0)  i = s32[] constant(5)
      y = $A call(x), to_apply=patched
      start = (f32[], $A) tuple(zero, y)
      end = (f32[], $A) while(start), condition=small, body=accumulate
      sum = f32[] get-tuple-element(end), index=0  patch = f32[1] reshape(sum)
      ROOT z = $A dynamic-update-slice(y, patch, i)
    })",
                        {}, "{}: (0, {})");
  CHECK(planned.copied_arrays() == 0);
  CHECK(planned.temp_bytes() <= 128);
}

TEST_CASE("a conditional updates in place in one branch and passes through in the other") {
  const Planned planned(R"(e {
    x = $A parameter(0)  p = pred[] parameter(1)
    ROOT y = $A conditional(p, x, x), true_computation=patched, false_computation=same
  })",
                        {}, "{}: (0, {})");
  CHECK(planned.copied_arrays() == 0);
  CHECK(planned.temp_bytes() == 0);
}

TEST_CASE("independent chains run one after another") {
  const auto chains = [](int count) {
    std::string text = "e { seed = f32[] parameter(0) total0 = f32[] constant(0)\n";
    for (const char* line :
         {"a# = $A broadcast(seed), dimensions={}", "b# = $A reverse(a#), dimensions={0}",
          "c# = f32[] reduce(b#, seed), dimensions={0}, to_apply=plus",
          "total@ = f32[] add(total#, c#)"}) {
      for (int i = 0; i < count; ++i)
        text += absl::StrReplaceAll(line, {{"#", Cat(i)}, {"@", Cat(i + 1)}}) + "\n";
    }
    return text + "}";
  };
  CHECK(Planned(chains(100), kAsWritten).temp_bytes() > 100 * kArray);
  CHECK(Planned(chains(100)).temp_bytes() <= Planned(chains(1)).temp_bytes() + 128);
}

TEST_CASE("side effects keep their order") {
  const Planned planned(R"(e {
    first = $A custom-call(), custom_call_target="f", custom_call_has_side_effect=true
    second = f32[4096] custom-call(), custom_call_target="f", custom_call_has_side_effect=true
    part = f32[1] slice(second), slice={[0:1]}
    ROOT r = f32[1] custom-call(part, first), custom_call_target="g"
  })");
  CHECK(planned["first"].index() < planned["second"].index());
}

TEST_CASE("the caller sets sizes, colors, alignments and scratch") {
  const char* text = R"(e {
    x = f32[4] parameter(0)
    a = f32[4]{0:S(5)} reverse(x), dimensions={0}
    b = f32[4]{0:S(5)} reverse(a), dimensions={0}
    c = f32[4]{0:S(100)} reverse(b), dimensions={0}
    ROOT d = f32[1] slice(c), slice={[0:1]}
  })";
  const Planned plain(text, {.alignment = {64, 256, 1}});
  CHECK(plain.plan.temp_bytes(MemoryKind::kDevice) == 0);
  CHECK(plain.plan.temp_bytes(MemoryKind::kPinnedHost) == 512);
  CHECK(plain.plan.temp_bytes(MemoryKind::kUnified) == 16);

  const Planned custom(
      text,
      {.size = [](const Shape& leaf) { return 100 * leaf.device_bytes(); },
       .color = [](const hlo::Instruction&, int64_t) { return MemoryKind::kUnified; },
       .scratch_bytes = [](const hlo::Instruction& it) { return it.name() == "b" ? 1000 : 0; }});
  CHECK(custom.plan.temp_bytes(MemoryKind::kUnified) == 3200);
  CHECK(custom.plan.scratch(custom["b"]) == Slice{0, 0, 1000});
  REQUIRE_ERROR(MakePlan(*custom.module, {.alignment = {48, 64, 64}}), kInvalidArgument,
                "power of two");
}

TEST_CASE("a computation may be both called and used inside a step") {
  const Planned planned(R"(e {
    x = $A parameter(0)  s = f32[] parameter(1)
    sum = f32[] reduce(x, s), dimensions={0}, to_apply=plus
    once = f32[] call(sum, s), to_apply=plus
    twice = f32[] call(once, s), to_apply=plus
  })");
  CHECK(!planned.plan.is_global(*planned["sum"].callee()));
  CHECK(planned.plan.is_global(*planned["once"].callee()));
  CHECK(planned["once"].callee() != planned["twice"].callee());
  CHECK(planned.plan.statistics().thread_local_values.count == 3);
}

TEST_CASE("a value is reported dead after its last reader") {
  const Planned planned(R"(e {
    x = $A parameter(0)  a = $A reverse(x), dimensions={0}
    b = f32[1] slice(a), slice={[0:1]}  c = f32[1] slice(a), slice={[1:2]}
    ROOT r = (f32[1], f32[1]) tuple(b, c)
  })",
                        kAsWritten);
  CHECK(planned.plan.dead_after(planned["b"]).empty());
  CHECK(std::ranges::equal(planned.plan.dead_after(planned["c"]), std::array{planned.slice("a")}));
}

TEST_CASE("sizes that could overflow are refused") {
  std::string text = "e { x0 = u8[72057594037927936] parameter(0)\n";
  for (int i = 1; i < 200; ++i) text += Cat("x", i, " = u8[72057594037927936] copy(x0)\n");
  REQUIRE_ERROR(MakePlan(*Unwrap(hlo::Parse(text + "}"))), kResourceExhausted, "2^59");
}

}  // namespace
}  // namespace chorus::plan
