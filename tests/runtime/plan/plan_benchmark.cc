// How the cost of parsing and planning grows with the number of instructions.

#include <absl/strings/str_replace.h>
#include <benchmark/benchmark.h>
#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <random>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/hlo/parser.h"
#include "chorus/runtime/plan/plan.h"

namespace chorus {
namespace {

// Appends `lines` for each index from `first` to `end`, with # for the index, @ for the next and %
// for a width.
void Repeat(std::string& text, const char* lines, int64_t first, int64_t end) {
  for (int64_t i = first, step = first < end ? 1 : -1; i != end; i += step) {
    text += absl::StrReplaceAll(lines,
                                {{"#", Cat(i)}, {"@", Cat(i + 1)}, {"%", Cat(32 + i * 37 % 200)}});
  }
}

// A deep network's training step: activations live long, and every weight is donated.
std::string TrainingStep(int64_t instructions) {
  const int64_t layers = instructions / 10;
  std::string text = "HloModule train, buffer_donor={";
  Repeat(text, "(#, {}),", 0, layers);
  text += Cat("}\nENTRY main {\nx0 = f32[8,64] parameter(", layers, ")\n");
  Repeat(text, R"(
    w# = f32[64,%] parameter(#)
    h# = f32[8,%] dot(x#, w#), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    a# = f32[8,%] tanh(h#)
    x@ = f32[8,64] dot(a#, w#), lhs_contracting_dims={1}, rhs_contracting_dims={1})",
         0, layers);
  text += Cat("\ng", layers, " = f32[8,64] negate(x", layers, ")");
  Repeat(text, R"(
    da# = f32[8,%] dot(g@, w#), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    dh# = f32[8,%] multiply(da#, a#)
    dw# = f32[64,%] dot(x#, dh#), lhs_contracting_dims={0}, rhs_contracting_dims={0}
    g# = f32[8,64] dot(dh#, w#), lhs_contracting_dims={1}, rhs_contracting_dims={1})",
         layers - 1, -1);
  Repeat(text, "\nu# = f32[64,%] sine(dw#)\nn# = f32[64,%] subtract(w#, u#)", 0, layers);
  text += "\nROOT r = (";
  Repeat(text, "f32[64,%],", 0, layers);
  text += ") tuple(";
  Repeat(text, "n#,", 0, layers);
  return text + ")\n}";
}

// Many small loops that update one array in turn.
std::string Loops(int64_t instructions) {
  const int64_t loops = instructions / 10;
  std::string text;
  Repeat(text, R"(
    more# { s = (pred[], f32[4096]) parameter(0) go = pred[] get-tuple-element(s), index=0 }
    body# { s = (pred[], f32[4096]) parameter(0) x = f32[4096] get-tuple-element(s), index=1
            y = f32[4096] reverse(x), dimensions={0}  stop = pred[] constant(false)
            r = (pred[], f32[4096]) tuple(stop, y) })",
         0, loops);
  text += "ENTRY main { x0 = f32[4096] parameter(0) go = pred[] parameter(1)";
  Repeat(text, R"(
    s# = (pred[], f32[4096]) tuple(go, x#)
    l# = (pred[], f32[4096]) while(s#), condition=more#, body=body#
    x@ = f32[4096] get-tuple-element(l#), index=1)",
         0, loops);
  return text + "}";
}

// Steps of many sizes that read values from near and far.
std::string Tangle(int64_t instructions) {
  std::mt19937 random(1);
  std::string text = "ENTRY main { v0 = f32[8] parameter(0)\n";
  for (int64_t i = 1; i < instructions; ++i) {
    const int64_t reach = std::min<int64_t>(i, random() % 20 == 0 ? 5000 : 30);
    const int64_t other = i - 1 - static_cast<int64_t>(random() % reach);
    text += Cat("v", i, " = f32[", 1 + random() % 50'000, "] custom-call(v", i - 1, ", v", other,
                "), custom_call_target=\"f\"\n");
  }
  return text + "}";
}

void ParseAndPlan(benchmark::State& state, std::string (*write)(int64_t)) {
  const std::string text = write(state.range(0));
  for (auto turn : state) {
    // Each size starts from fresh pages, as a process would.
    state.PauseTiming();
    malloc_trim(0);
    state.ResumeTiming();
    const auto module = hlo::Parse(text);
    const auto plan = module.ok() ? plan::MakePlan(**module) : module.status();
    if (!plan.ok()) return state.SkipWithError(plan.status().ToString().c_str());
    state.counters["over_bound"] = static_cast<double>(plan->statistics().temp_bytes) /
                                   static_cast<double>(plan->statistics().lower_bound_bytes);
  }
  rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  state.counters["process_peak_MiB"] = static_cast<double>(usage.ru_maxrss) / 1024;
}

void Sizes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Arg(10'000)->Arg(100'000)->Unit(benchmark::kMillisecond);
  benchmark->ComputeStatistics(
      "min", [](const std::vector<double>& all) { return std::ranges::min(all); });
}

BENCHMARK_CAPTURE(ParseAndPlan, training_step, TrainingStep)->Apply(Sizes);
BENCHMARK_CAPTURE(ParseAndPlan, loops, Loops)->Apply(Sizes);
BENCHMARK_CAPTURE(ParseAndPlan, tangle, Tangle)->Apply(Sizes);

}  // namespace
}  // namespace chorus
