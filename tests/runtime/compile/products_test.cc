// Matrix products and convolutions of small integers, whose sums are exact in any order. Each runs
// in floating point, by a routine of its own, and in s32, by generated loops.

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <functional>
#include <numeric>
#include <random>

#include "tests/runtime/compile/harness.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

class Case {
 public:
  explicit Case(int seed) : seed_(seed), random_(seed) {}

  int Pick(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Pick(0, static_cast<int>(choices.size()) - 1)];
  }

  // Adds a parameter, and stores it under `name` in the given type.
  void Input(const std::string& name, const std::string& type, const std::vector<int64_t>& dims,
             int low = -3, int high = 3) {
    std::vector<int32_t> values(std::reduce(dims.begin(), dims.end(), 1L, std::multiplies()));
    for (int32_t& value : values) value = Pick(low, high);
    const Literal& given = arguments_.emplace_back(Literal::Array<int32_t>(dims, values));
    const std::string sizes = given.shape().ToString().substr(3);
    Add(Cat(name, ".given = s32", sizes, " parameter(", arguments_.size() - 1, ")"));
    Add(Cat(name, ".typed = ", type, sizes, " convert(", name, ".given)"));
    Add(Cat(name, " = ", type, sizes, " opt-barrier(", name, ".typed)"));
  }
  // `$` stands for the operands' type, and `@` for that of the sums.
  void Add(const std::string& lines) { text_ += lines + "\n"; }

  // Compares the results `r`, and gives what the library steps of the floating-point program did.
  std::string Check(const std::string& dims, const std::string& type, const std::string& sums) {
    const ScopedVariable isa("CHORUS_MAX_ISA", std::array{"", "avx2", "", "sse4", ""}[seed_ % 5]);
    Machine machine(
        {.threads = Pick(1, 3), .compiler = kStrict, .placement = Placement::kAtPageEnd});
    const auto run = [&](const std::string& operands, const std::string& results) {
      const std::string text =
          absl::StrReplaceAll(Cat("HloModule m\nplus { a = @[] parameter(0)  b = @[] parameter(1)  "
                                  "ROOT s = @[] add(a, b) }\n",
                                  "ENTRY main {\n", text_, "kept = @", dims,
                                  " opt-barrier(r)\nROOT whole = s32", dims, " convert(kept) }"),
                              {{"$", operands}, {"@", results}});
      INFO(text);
      return Unwrap(machine.Run(text, arguments_))[0];
    };
    const Literal want = run("s32", "s32");
    struct : StepObserver {
      void Begin(std::string_view category, std::string_view /*name*/) override {
        is_library = category == "library";
      }
      void Describe(const StepWork& work) override {
        if (is_library) seen += Cat(work.operation, " of ", work.shapes, "\n");
      }
      void End() override {}
      bool is_library = false;
      std::string seen;
    } observer;
    machine.observer = &observer;
    CAPTURE(seed_, type, text_);
    CHECK(Difference(run(type, sums), want, 0) == "");
    return observer.seen;
  }

 private:
  int seed_;
  std::mt19937 random_;
  std::string text_;
  Literals arguments_;
};

TEST_CASE("weights are multiplied as they are stored, in any type and layout") {
  const int seed = GENERATE(range(0, 120));
  Case c(seed);
  const std::string type = c.OneOf({"f32", "f32", "bf16", "bf16", "bf16", "f16", "f64"});
  const std::string stored = c.OneOf({"$", "$", "s8", "s4"});
  const int64_t batch = c.OneOf({1, 1, 3}), rows = c.OneOf({1, 1, 2, 3, 4, 7, 13, 16, 17, 50});
  const int64_t groups = c.OneOf({1, 1, 4}), depth = groups * c.OneOf({64, 75, 96, 130, 1100});
  const int64_t columns = depth > 1000 ? c.OneOf({16, 21, 64}) : c.OneOf({256, 267, 520});
  const bool by_columns = c.Pick(0, 1) == 0;
  const int64_t outer = by_columns ? columns : depth, inner = by_columns ? depth : columns;
  const std::string matrix = Cat("[", batch, ",", outer, ",", inner, "]");

  // One layer of a stack, whose number may be out of range.
  c.Input("x", "$", {batch, rows, depth});
  c.Input("stack", stored, {2, batch, outer, inner});
  c.Input("layer", "s32", {}, -1, 2);
  c.Add(Cat("zero = s32[] constant(0)\none = ", stored, "[1,", matrix.substr(1),
            " dynamic-slice(stack, layer, zero, zero, zero), dynamic_slice_sizes={1,", batch, ",",
            outer, ",", inner, "}\nq = ", stored, matrix, " reshape(one)"));
  if (stored == "$") {
    c.Add(Cat("w = $", matrix, " reshape(q)"));
  } else {
    const std::string grouped =
        by_columns ? Cat("[", batch, ",", columns, ",", groups, ",", depth / groups, "]")
                   : Cat("[", batch, ",", groups, ",", depth / groups, ",", columns, "]");
    c.Input("scales", "$", {by_columns ? columns : groups, by_columns ? groups : columns});
    c.Add(Cat("wide = $", matrix, " convert(q)\nparts = $", grouped, " reshape(wide)\nall = $",
              grouped, " broadcast(scales), dimensions={1,", by_columns ? 2 : 3, "}\nscaled = $",
              grouped, " multiply(parts, all)\nw = $", matrix, " reshape(scaled)"));
  }
  const bool weights_first = rows <= 16 && c.Pick(0, 2) == 0, transposes = c.Pick(0, 3) == 0;
  const std::string plain = Cat("[", batch, ",", rows, ",", columns, "]"),
                    flipped = Cat("[", batch, ",", columns, ",", rows, "]");
  const int along = by_columns ? 2 : 1;
  c.Add(Cat("p = @", weights_first ? flipped + " dot(w, x)" : plain + " dot(x, w)",
            ", lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={",
            weights_first ? along : 2, "}, rhs_contracting_dims={", weights_first ? 2 : along,
            "}"));
  const bool is_flipped = weights_first != (transposes && rows <= 16);
  const std::string result = is_flipped ? flipped : plain;
  c.Add(Cat("r = @", result,
            is_flipped != weights_first ? " transpose(p), dimensions={0,2,1}" : " reshape(p)"));

  const std::string steps = c.Check(result, type, type == "f64" ? "f64" : "f32");
  CHECK_THAT(steps, Contains(Cat(stored == "$" ? type : stored, "[2,", matrix.substr(1))));
}

TEST_CASE("a bias, a residual and an activation run in their product's step") {
  const int seed = GENERATE(range(0, 20));
  Case c(seed);
  const int64_t rows = c.OneOf({17, 49, 200}), columns = c.OneOf({16, 37, 600});
  const int64_t depth = c.OneOf({24, 700, 2100});
  const std::string dims = Cat("[", rows, ",", columns, "]");
  c.Input("x", "$", {rows, depth});
  c.Input("w", "$", {depth, columns});
  c.Input("bias", "$", {columns});
  c.Input("skipped", "$", {rows, columns});
  c.Add(absl::StrReplaceAll(R"(p = @# dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      biases = @# broadcast(bias), dimensions={1}
      biased = @# add(p, biases)
      sum = @# add(biased, skipped)
      r = @# maximum(sum, biases))",
                            {{"#", dims}}));
  const std::string type = c.OneOf({"f32", "f64"});
  CHECK_THAT(c.Check(dims, type, type), Contains("dot, add, maximum"));
}

TEST_CASE("a convolution of 3 x 3 with many features needs no padded copy") {
  const int seed = GENERATE(range(0, 20));
  Case c(seed);
  const int64_t images = c.Pick(1, 3), height = c.Pick(15, 21), width = c.Pick(15, 30);
  const int64_t in = c.OneOf({32, 48, 144}), out = c.OneOf({32, 80, 128});
  const int top = c.Pick(-1, 2), bottom = c.Pick(0, 2), left = c.Pick(1, 3), right = c.Pick(-1, 1);
  const bool taps_first = c.Pick(0, 1) == 0;
  const std::string dims = Cat("[", images, ",", height + top + bottom - 2, ",",
                               width + left + right - 2, ",", out, "]");
  c.Input("x", "$", {images, height, width, in});
  c.Input("w", "$",
          taps_first ? std::vector<int64_t>{3, 3, in, out} : std::vector<int64_t>{out, in, 3, 3});
  c.Input("bias", "$", {out});
  c.Add(Cat("p = @", dims, " convolution(x, w), window={size=3x3 pad=", top, "_", bottom, "x", left,
            "_", right, "}, dim_labels=b01f_", taps_first ? "01io" : "oi01", "->b01f\nbiases = @",
            dims, " broadcast(bias), dimensions={3}\nr = @", dims, " add(p, biases)"));
  CHECK_THAT(c.Check(dims, "f32", "f32"),
             Contains(Cat("convolution, add of f32[", images, ",", height, ",", width, ",", in)));
}

TEST_CASE("a network whose features come first runs with them last") {
  Case c(GENERATE(range(0, 4)));
  c.Input("x", "$", {2, 3, 12, 14});
  c.Input("first", "$", {16, 3, 3, 3});
  c.Input("bias", "$", {16});
  c.Input("other", "$", {2, 16, 12, 14});
  c.Input("second", "$", {24, 32, 1, 1});
  c.Add(R"(zero = @[] constant(0)
      p = @[2,16,12,14] convolution(x, first), window={size=3x3 pad=1_1x1_1}, dim_labels=bf01_oi01->bf01
      biases = @[2,16,12,14] broadcast(bias), dimensions={1}
      biased = @[2,16,12,14] add(p, biases)
      both = @[2,32,12,14] concatenate(biased, other), dimensions={1}
      cut = @[2,32,10,14] slice(both), slice={[0:2], [0:32], [1:11], [0:14]}
      wider = @[2,32,10,15] pad(cut, zero), padding=0_0x0_0x0_0x1_0
      pooled = @[2,32,5,5] reduce-window(wider, zero), window={size=1x1x2x3 stride=1x1x2x3}, to_apply=plus
      q = @[2,24,5,5] convolution(pooled, second), window={size=1x1}, dim_labels=bf01_oi01->bf01
      totals = @[2,24] reduce(q, zero), dimensions={2,3}, to_apply=plus
      spread = @[2,24,5,5] broadcast(totals), dimensions={0,1}
      r = @[2,24,5,5] subtract(q, spread))");
  const std::string steps = c.Check("[2,24,5,5]", "f32", "f32");
  CHECK_THAT(steps, Contains("convolution of f32[2,5,5,32]"));
}

}  // namespace
}  // namespace chorus::testing
