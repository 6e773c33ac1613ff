// Programs whose cost must stay in step with their work. Costs are counted, and never timed.

#include <absl/strings/str_replace.h>

#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

struct Meter final : StepObserver {
  void Begin(std::string_view /*category*/, std::string_view /*name*/) override {}
  void Describe(const StepWork& work) override { flops += work.flops, bytes += work.bytes; }
  void End() override {}

  int64_t flops = 0, bytes = 0;
};

Literal Counting(const std::vector<int64_t>& dims) {
  std::vector<float> values(Shape(ElementType::kF32, {dims.begin(), dims.end()}).element_count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 11) - 5;
  return Literal::Array<float>(dims, values);
}

TEST_CASE("a loop that reads and writes a few elements costs those elements") {
  // Each makes `next` from the table `t`. KEPT is a plain view, or else a barrier that hides all.
  const std::string body = GENERATE(
      R"(set = T dynamic-update-slice(t, doubled, zero, i, zero)
         yes = T KEPT(set)
         next = T select(always, yes, t))",
      R"(set = T scatter(t, places, flat), WINDOWS, to_apply=plus
         no = T KEPT(set)
         next = T select(by_lane, t, no))",
      R"(first = T dynamic-update-slice(t, doubled, zero, i, zero)
         back = f32[2,1,8] dynamic-slice(first, zero, far, zero), dynamic_slice_sizes={2,1,8}
         second = T dynamic-update-slice(first, back, zero, zero, zero)
         yes = T KEPT(second)
         next = T select(by_lane, yes, t))",
      R"(one_way = T scatter(t, places, flat), WINDOWS, to_apply=plus
         other_way = T dynamic-update-slice(t, doubled, zero, i, zero)
         yes = T KEPT(one_way)
         next = T select(by_lane, yes, other_way))",
      R"(other = f32[2,1,8] dynamic-slice(t, zero, far, zero), dynamic_slice_sizes={2,1,8}
         half = T dynamic-update-slice(t, other, zero, i, zero)
         kept = T KEPT(half)
         next = T dynamic-update-slice(kept, row, zero, far, zero))");
  CAPTURE(body);
  const auto text = [&](const char* kept) {
    const std::string whole = Cat(R"(HloModule m
      plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }
      more { s = (s32[], T) parameter(0)  i = s32[] get-tuple-element(s), index=0
             n = s32[] constant(40)  ROOT r = pred[] compare(i, n), direction=LT }
      step {
        s = (s32[], T) parameter(0)
        i = s32[] get-tuple-element(s), index=0
        t = T get-tuple-element(s), index=1
        zero = s32[] constant(0)  one = s32[] constant(1)  many = s32[] constant(150)
        far = s32[] multiply(i, many)
        row = f32[2,1,8] dynamic-slice(t, zero, i, zero), dynamic_slice_sizes={2,1,8}
        doubled = f32[2,1,8] add(row, row)
        flat = f32[2,8] reshape(doubled)
        places = s32[2,1] broadcast(far), dimensions={}
        odd = s32[] and(i, one)
        is_odd = pred[] convert(odd)
        always = pred[2,4000,8] broadcast(is_odd), dimensions={}
        odds = s32[2] broadcast(odd), dimensions={}
        lanes = s32[2] iota(), iota_dimension=0
        turns = pred[2] compare(lanes, odds), direction=EQ
        by_lane = pred[2,4000,8] broadcast(turns), dimensions={0}
        )",
                                  body, R"(
        j = s32[] add(i, one)
        ROOT r = (s32[], T) tuple(j, next) }
      ENTRY main {
        t = T parameter(0)  zero = s32[] constant(0)  s = (s32[], T) tuple(zero, t)
        ROOT r = (s32[], T) while(s), condition=more, body=step })");
    return absl::StrReplaceAll(
        whole, {{" T ", " f32[2,4000,8] "},
                {" T)", " f32[2,4000,8])"},
                {"KEPT", kept},
                {"WINDOWS",
                 "update_window_dims={1}, inserted_window_dims={1}, input_batching_dims={0}, "
                 "scatter_indices_batching_dims={0}, scatter_dims_to_operand_dims={1}, "
                 "index_vector_dim=1"}});
  };
  const Literal table = Counting({2, 4000, 8});
  Machine machine({.compiler = kStrict});
  const Literals want = Unwrap(machine.Run(text("opt-barrier"), {table}));
  Meter meter;
  machine.observer = &meter;
  CHECK(Difference(Unwrap(machine.Run(text("reshape"), {table}))[1], want[1], 0) == "");
  CHECK(meter.bytes < 4 * table.shape().device_bytes());
}

TEST_CASE("a transposed convolution multiplies no holes at any stride") {
  const std::string text = R"(HloModule m
    ENTRY main {
      x = f32[1,20,8] parameter(0)  w = f32[250,8,1] parameter(1)
      a = $[1,20,8] convert(x)  b = $[250,8,1] convert(w)
      c = $[1,2150,1] convolution(a, b), window={size=250 pad=249_249 lhs_dilate=100},
          dim_labels=b0f_0io->b0f
      ROOT r = f32[1,2150,1] convert(c)
    })";
  const Literals arguments = {Counting({1, 20, 8}), Counting({250, 8, 1})};
  Machine machine;
  const Literals want = Unwrap(machine.Run(absl::StrReplaceAll(text, {{"$", "s32"}}), arguments));
  Meter meter;
  machine.observer = &meter;
  const Literals got = Unwrap(machine.Run(absl::StrReplaceAll(text, {{"$", "f32"}}), arguments));
  CHECK(Difference(got[0], want[0], 0) == "");
  CHECK(meter.flops < 2 * (2 * 20 * 250 * 8));
}

// Expanded in full, they would be over the limit on instructions.
TEST_CASE("calls that repeat each other's calls are inlined once") {
  std::string text = R"(HloModule m
    f0 { x = s64[] parameter(0)  ROOT y = s64[] subtract(x, x) }
    f1 { x = s64[] parameter(0)  ROOT y = s64[] abs(x) }
    )";
  for (int i = 2; i <= 28; ++i) {
    text += Cat(i == 28 ? "ENTRY f" : "f", i,
                " { x = s64[] parameter(0)  a = s64[] call(x), to_apply=f", i - 1,
                "\nb = s64[] call(x), to_apply=f", i - 2, "\nROOT r = s64[] add(a, b) }\n");
  }
  const Literals fibonacci = Unwrap(Machine().Run(text, {Literal::Scalar<int64_t>(1)}));
  CHECK((fibonacci[0] == Literal::Scalar<int64_t>(317811)));
}

TEST_CASE("independent chains are not all live at once") {
  const bool shrinks = GENERATE(false, true);
  const auto temporary_bytes = [&](int chains) {
    const std::string kept = shrinks ? "f32[128,1]" : "f32[128,128]";
    std::string text = Cat(R"(HloModule m
      less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=LT }
      ENTRY main { x0 = f32[128,128] parameter(0)  sum0 = )",
                           kept, " iota(), iota_dimension=0\n");
    for (int i = 1; i <= chains; ++i) {
      text += absl::StrReplaceAll(
          R"(k# = f32[] constant(#)  ks# = f32[128,128] broadcast(k#), dimensions={}
             x# = f32[128,128] add(x0, ks#)
             sorted# = f32[128,128] sort(x#), dimensions={1}, to_apply=less
             part# = $ slice(sorted#), slice={[0:128], [0:@]}
             sum# = $ add(sum<, part#)
          )",
          {{"#", Cat(i)}, {"<", Cat(i - 1)}, {"$", kept}, {"@", shrinks ? "1" : "128"}});
    }
    return Unwrap(Machine().Compile(text + "}"))->needs().scratch_bytes[0];
  };
  CHECK(temporary_bytes(40) <= temporary_bytes(10) * 5 / 4);
}

}  // namespace
}  // namespace chorus::testing
