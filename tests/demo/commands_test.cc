// chorus and chorus-demo, run as a user runs them.

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "chorus/runtime/core/file.h"
#include "chorus/runtime/core/npy.h"
#include "chorus/runtime/core/safetensors.h"
#include "tests/demo/shell.h"

namespace chorus::testing {
namespace {

using Json = nlohmann::json;

constexpr const char* kSum = R"(HloModule sum, input_output_alias={ {0}: (0, {}) }
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
ENTRY main {
  x = f32[2] parameter(0)
  y = f32[2] parameter(1)
  total = f32[2] all-reduce(x), replica_groups={}, to_apply=add
  product = f32[2] multiply(x, y)
  ROOT both = (f32[2], f32[2]) tuple(total, product)
})";

constexpr const char* kRelay = R"(HloModule relay, replica_count=2
ENTRY main {
  start = token[] after-all()
  fed = (s32[], token[]) infeed(start)
  item = s32[] get-tuple-element(fed), index=0
  after = token[] get-tuple-element(fed), index=1
  twice = s32[] add(item, item)
  sent = token[] outfeed(twice, after), outfeed_shape=s32[]
  ROOT result = (token[], s32[]) tuple(sent, item)
})";

constexpr const char* kEndless = R"(HloModule endless
always { i = s32[] parameter(0)  ROOT yes = pred[] constant(true) }
next { i = s32[] parameter(0)  one = s32[] constant(1)  ROOT j = s32[] add(i, one) }
ENTRY main {
  zero = s32[] constant(0)
  ROOT loop = s32[] while(zero), condition=always, body=next
})";

class SampleShell : public Shell {
 public:
  SampleShell() {
    for (const auto& [name, text] :
         {std::pair("sum.hlo", kSum), {"relay.hlo", kRelay}, {"endless.hlo", kEndless}}) {
      RequireOk(WriteFile(PathOf(name), {text}));
    }
    Save("pair.npy", Literal::Vector<float>({10, 20}));
    Save("pairs.npy", Literal::Array<float>({3, 2}, {1, 2, 3, 4, 5, 6}));
  }
};

TEST_CASE("run takes a replica axis on some inputs, and puts one on every result") {
  const SampleShell shell;
  shell.Succeed(
      "chorus run sum.hlo --replicas 3 --input pairs.npy --input pair.npy --output-dir a/b");
  CHECK(shell.Array("a/b/0.npy") == "f32[3,2] {{9, 12}, {9, 12}, {9, 12}}");
  CHECK(shell.Array("a/b/1.npy") == "f32[3,2] {{10, 40}, {30, 80}, {50, 120}}");
  CHECK(shell.Succeed("chorus run --input pair.npy --input pair.npy sum.hlo") ==
        "0: f32[2] {10, 20}\n1: f32[2] {100, 400}\n");
}

TEST_CASE("run feeds items in and out") {
  const SampleShell shell;
  shell.Save("items.npy", Literal::Array<int32_t>({2, 1}, {3, 4}));
  CHECK(shell.Succeed("chorus run relay.hlo --infeed items.npy") ==
        "0: s32[2] {3, 4}\noutfeed-0: s32[2,1] {{6}, {8}}\n");
  CHECK_THAT(shell.Fail("chorus run relay.hlo"), Contains("needs more items than --infeed gave"));
}

TEST_CASE("plan counts a GPU's work without one") {
  const SampleShell shell;
  shell.Succeed(
      "echo 'ENTRY e { x = f32[64,64] parameter(0)  y = f32[64,64] dot(x, x), "
      "lhs_contracting_dims={1}, rhs_contracting_dims={0}  ROOT z = f32[64,64] tanh(y) }' > m.hlo");
  CHECK_THAT(shell.Succeed("chorus plan m.hlo --json"), !Contains("launches"));
#ifdef CHORUS_HAS_CUDA
  CHECK_THAT(shell.Succeed("chorus plan m.hlo --platform cuda --json"),
             Contains(R"("launches":1,"library_calls":1,"kernel_bytes":32768,)"
                      R"("generated_product_flops":0,"copied_bytes":0)"));
#else
  CHECK_THAT(shell.Fail("chorus plan m.hlo --platform cuda"), Contains("built without CUDA"));
#endif
}

constexpr const char* kSumIntoD =
    "chorus run sum.hlo --input pair.npy --input pair.npy --output-dir d";

TEST_CASE("a run's results take the place of an earlier run's, and of nothing else") {
  const SampleShell shell;
  shell.Save("items.npy", Literal::Array<int32_t>({2, 1}, {3, 4}));
  shell.Succeed(Cat(kSumIntoD, "; cp pair.npy d/7.npy; touch d/notes d/01.npy; chmod 600 d/0.npy"));
  shell.Fail("chorus run relay.hlo --output-dir d");
  CHECK(shell.Succeed("LC_ALL=C ls -A d | xargs") == "0.npy 01.npy 1.npy 7.npy notes\n");
  const Ended ended = shell.Run("chorus run relay.hlo --infeed items.npy --output-dir d");
  CHECK(ended.errors.empty());
  CHECK(shell.Succeed("LC_ALL=C ls -A d | xargs") == "0.npy 01.npy 7.npy notes outfeed-0.npy\n");
  CHECK(shell.Succeed("stat -c %a d/0.npy") == "600\n");
  shell.Succeed(Cat("mv d/outfeed-0.npy d/outfeed-5.npy; ", kSumIntoD));
  CHECK(shell.Succeed("LC_ALL=C ls -A d | xargs") ==
        "0.npy 01.npy 1.npy 7.npy notes outfeed-5.npy\n");
}

TEST_CASE("a run is refused where it would mix with, or destroy, a file that may be needed") {
  const SampleShell shell;
  shell.Succeed("echo 'e { ROOT x = f32[2] parameter(0) }' > same.hlo; mkdir own");
  shell.Save("own/0.npy", Literal::Vector<float>({1, 2}));
  CHECK_THAT(shell.Fail("chorus run same.hlo --input own/0.npy --output-dir ./own"),
             Contains("would replace the input ./own/0.npy"));
  shell.Succeed(Cat(kSumIntoD, "; cp -r d copy"));
  CHECK_THAT(shell.Fail("chorus run same.hlo --input pair.npy --output-dir copy"),
             Contains("copy/1.npy would pass for this run's output"));
  CHECK_THAT(shell.Fail("chorus run same.hlo --input d/1.npy --output-dir d"), Contains("d/1.npy"));
  CHECK_THAT(
      shell.Fail("cat pairs.npy > d/1.npy; chorus run same.hlo --input pair.npy --output-dir d"),
      Contains("d/1.npy"));
  CHECK(shell.Array("d/1.npy") == shell.Array("pairs.npy"));
}

TEST_CASE("results can be fed back, and stay if new ones cannot be written") {
  const SampleShell shell;
  shell.Succeed(
      Cat(kSumIntoD, "; chorus run sum.hlo --input d/1.npy --input pair.npy --output-dir d"));
  CHECK(shell.Array("d/1.npy") == "f32[2] {1000, 8000}");
  CHECK_THAT(shell.Fail(Cat("ln -sf absent/file d/1.npy; ", kSumIntoD)),
             Contains("cannot write d/1.npy"));
  CHECK(shell.Array("d/0.npy") == "f32[2] {100, 400}");
  CHECK(shell.Succeed("ls -A d | xargs") == "0.npy 1.npy\n");
}

TEST_CASE("a mistake gets one message that names it, and leaves no result") {
  const SampleShell shell;
  shell.Save("doubles.npy", Literal::Vector<double>({1, 2}));
  CHECK_THAT(shell.Fail("chorus run absent.hlo"), Contains("cannot read absent.hlo"));
  CHECK_THAT(shell.Fail("chorus run pair.npy"), Contains("pair.npy"));
  CHECK_THAT(shell.Fail("chorus run sum.hlo --input pair.npy"), Contains("takes 2 --input files"));
  CHECK_THAT(shell.Fail("chorus run sum.hlo --input pair.npy --input doubles.npy"),
             Contains("parameter 1 ('y') is f32[2], but doubles.npy holds f64[2]; convert"));
  CHECK_THAT(shell.Fail("chorus run relay.hlo --replicas 3"), Contains("written for 2 replicas"));
  CHECK_THAT(shell.Fail("chorus run endless.hlo --output-dir pair.npy/x"),
             Contains("cannot write to the folder pair.npy/x"));
  CHECK_THAT(
      shell.Fail(
          "mkdir -p d/1.npy; chorus run sum.hlo --input pair.npy --input pair.npy --output-dir d"),
      Contains("d/1.npy"));
  CHECK(shell.Succeed("ls d") == "1.npy\n");
  CHECK_THAT(shell.Fail("chorus-demo --data nowhere"), Contains("dataset-fashion-mnist"));
  for (const char* line : {"chorus", "chorus run", "chorus run sum.hlo --replicas 0",
                           "chorus bench sum.hlo --seconds nan", "chorus-demo --replicas 9"}) {
    CHECK_THAT(shell.Fail(line, 2), Contains("--help"));
  }
}

TEST_CASE("run and bench take weights by name, from one file or from shards") {
  const SampleShell shell;
  RequireOk(WriteFile(shell.PathOf("affine.hlo"), {R"(HloModule affine
ENTRY main {
  params__scale__.1 = f32[2] parameter(0)
  x.1 = f32[2] parameter(1)
  params__bias__.1 = f32[2] parameter(2)
  scaled = f32[2] multiply(x.1, params__scale__.1)
  ROOT y = f32[2] add(scaled, params__bias__.1)
})"}));
  const Literal scale = Literal::Vector<float>({2, 3});
  const Literal bias = Literal::Vector<float>({1, 1});
  RequireOk(WriteSafetensors(shell.PathOf("w"), {{"scale", scale}, {"bias", bias}}));
  RequireOk(WriteSafetensors(shell.PathOf("shard"), {{"bias", bias}}));
  RequireOk(WriteFile(shell.PathOf("model.safetensors.index.json"),
                      {R"({"weight_map": {"scale": "w", "bias": "shard"}})"}));
  for (const char* weights : {"w", "params=w", ".", "model.safetensors.index.json"}) {
    CHECK_THAT(shell.Succeed(Cat("chorus run affine.hlo --input pair.npy --weights ", weights)),
               Contains("{21, 61}"));
  }
  CHECK_THAT(shell.Succeed("chorus bench affine.hlo --weights w --seconds 0.01"),
             Contains("median"));
  CHECK_THAT(shell.Fail("chorus run affine.hlo --weights shard"),
             Contains("missing: 'params.scale'"));
  CHECK_THAT(shell.Fail("chorus run affine.hlo --weights w"), Contains("files, for x f32[2], but"));
  CHECK_THAT(shell.Fail("chorus run affine.hlo --weights w --weights w"),
             Contains("a second time"));
}

TEST_CASE("the demo goes on from a checkpoint to the same losses") {
  const SampleShell shell;
  const auto losses = [&](const char* flags) {
    return Json::parse(shell.Succeed(Cat("chorus-demo --replicas 8 --json ", flags))).at("losses");
  };
  // An epoch has 117 steps.
  CHECK(losses("--steps 30 --checkpoint state").size() == 30);
  CHECK(losses("--steps 130 --checkpoint state") == losses("--steps 130"));
  CHECK_THAT(shell.Fail("chorus-demo --checkpoint state"), Contains("with --replicas 8, not 2"));
  CHECK(shell.Fail("chorus-demo --checkpoint nowhere/state")
            .starts_with("chorus-demo: cannot write"));
  CHECK_THAT(shell.Fail("chorus-demo --checkpoint pair.npy"), Contains("not a safetensors file"));
}

TEST_CASE("a timeout and a signal stop an endless loop") {
  const SampleShell shell;
  CHECK_THAT(shell.Fail("chorus run endless.hlo --timeout 0.3"), Contains("timeout"));
  // The signal is sent once the compute stream's thread exists.
  CHECK_THAT(shell.Fail("chorus run endless.hlo --platform host & until grep -qs compute "
                        "/proc/$!/task/*/comm; do sleep 0.01; done; kill $!; wait $!"),
             Contains("interrupted"));
}

TEST_CASE("a second signal ends a command whose compilation cannot be stopped") {
  const SampleShell shell;
  const std::string run = "chorus run sum.hlo --platform host --input pair.npy --input pair.npy";
  shell.Succeed(run);
  // The compiler waits to read its cached kernel from a pipe, which the shell holds open.
  shell.Fail(Cat("entry=$(ls cache/*.kernels); rm $entry; mkfifo $entry; ", run,
                 " & exec 3> $entry; kill -INT $!; kill -TERM $!; wait $!"));
}

TEST_CASE("bench, devices and --version report") {
  const SampleShell shell;
  const Json bench = Json::parse(
      shell.Succeed("chorus bench sum.hlo --replicas 2 --seconds 0.01 --profile --json"));
  for (const char* figure : {"median_seconds", "load_seconds", "cached_load_seconds"})
    CHECK(bench.at(figure) > 0);
  CHECK(bench.at("temp_bytes") >= 0);
  CHECK_THAT(bench.at("steps").dump(), Contains("collective"));
  CHECK_THAT(bench.at("load_phases").dump(), Contains("parsing") && Contains("generating code"));
  const Json& steps = bench.at("steps");
  const auto sum =
      std::ranges::find_if(steps, [](const Json& step) { return step.at("category") == "kernel"; });
  REQUIRE(sum != steps.end());
  CHECK_THAT(sum->dump(), Contains("f32[") && Contains("HLO line"));
  for (const char* rate : {"gflops_per_second", "gigabytes_per_second"}) CHECK(sum->at(rate) > 0);
  CHECK(Json::parse(shell.Succeed("chorus devices --json")).at("host").at("devices").size() == 1);
  CHECK_THAT(shell.Succeed("chorus devices"),
             Contains("\ncuBLAS ") && Contains("\ncuDNN ") && Contains("\nNCCL "));
  CHECK_THAT(shell.Succeed("chorus --version; chorus-demo --version"),
             Contains("chorus 0.") && Contains("chorus-demo 0."));
}

TEST_CASE("the demo learns, and its replicas' weights stay identical") {
  const SampleShell shell;
  const Json report = Json::parse(shell.Succeed("chorus-demo --replicas 3 --steps 150 --json"));
  CHECK(report.at("replicas_identical") == true);
  CHECK(report.at("test_accuracy") > 0.75);
  REQUIRE(report.at("losses").size() == 150);
  CHECK(report.at("losses").back() < report.at("losses").front().get<double>() / 3);
}

#ifdef CHORUS_HAS_CLUSTER
TEST_CASE("the demo has the same losses on two workers as in one process") {
  const SampleShell shell;
  const Json remote = Json::parse(shell.Succeed(
      "mkfifo a b; chorus worker > a & A=$!; chorus worker > b & B=$!; read X < a; read Y < b;"
      "chorus-demo --platform host --replicas 2 --steps 40 --json --workers $X,$Y; code=$?;"
      "kill $A $B; wait $A && wait $B && exit $code"));
  CHECK(remote.at("losses") ==
        Json::parse(shell.Succeed("chorus-demo --platform host --replicas 2 --steps 40 --json"))
            .at("losses"));
}

TEST_CASE("the example of two stages runs unchanged on two workers") {
  CHECK_THAT(
      Shell().Succeed(Cat(
          "mkfifo a b; chorus worker --threads 1 > a & A=$!; chorus worker --threads 1 > b & B=$!;",
          "read X < a; read Y < b; \"${PATH%%:*}/demo/embed/two_stages\" '",
          TestFile("../demo/embed"),
          "' $X $Y; code=$?; kill $A $B; wait $A && wait $B && exit $code")),
      Contains("the results are the same"));
}

TEST_CASE("an application that is paused goes on, unless that is longer than the silence limit") {
  const SampleShell shell;
  // Each demo is stopped once it has shown some progress.
  shell.Succeed(
      "train() { mkfifo $1 $1.log; chorus worker $2 > $1 & W=$!; read X < $1;"
      "  chorus-demo --platform host --replicas 2 --steps 3000 --workers $X,$X 2> $1.log & D=$!;"
      "  { read line; kill -STOP $D; sleep 10; kill -CONT $D; cat > $1.txt; } < $1.log;"
      "  wait $D; echo $? >> $1.txt; kill $W; wait $W; };"
      "train patient & P=$!; train hasty '--silence-limit 2' && wait $P");
  CHECK_THAT(shell.Text("patient.txt"), Contains("step 3000 of 3000") && EndsWith("\n0\n"));
  CHECK_THAT(shell.Text("hasty.txt"), Contains("is lost") && EndsWith("\n1\n"));
}
#else
TEST_CASE("without workers in the build, the commands say what is missing") {
  for (const char* line : {"chorus worker", "chorus run sum.hlo pair.npy pair.npy --workers a:1",
                           "chorus-demo --workers a:1"}) {
    const Ended ended = Shell().Run(line);
    CHECK(ended.code == 1);
    CHECK_THAT(ended.errors, Contains("this build has no workers, for want of "));
  }
}
#endif

TEST_CASE("the demo's trace is well formed, and shows the infeed overlapping compute") {
  const SampleShell shell;
  // There are more steps than a feed holds, so some items are admitted while the program runs.
  shell.Succeed("chorus-demo --steps 300 --trace trace.json");
  const Json trace = Json::parse(shell.Text("trace.json"));
  using Span = std::pair<int64_t, int64_t>;  // Its start, and its negated end, in nanoseconds.
  std::map<int, std::string> track_names;
  std::map<std::string, std::vector<Span>> tracks;
  std::set<std::string> categories;
  Span training;
  for (const Json& event : trace.at("traceEvents")) {
    if (event.at("name") == "thread_name")
      track_names[event.at("tid")] = event.at("args").at("name");
    if (event.at("ph") != "X") continue;
    const int64_t start = std::llround(1000 * event.at("ts").get<double>());
    const Span span = {start, -start - std::llround(1000 * event.at("dur").get<double>())};
    const std::string& track = track_names.at(event.at("tid"));
    tracks[track].push_back(span);
    categories.insert(event.at("cat").get<std::string>());
    if (track == "compute 0" && event.at("cat") == "job" && training == Span()) training = span;
  }
  for (const char* category : {"request", "job", "kernel", "collective", "feed"})
    CHECK(categories.contains(category));
  int badly_nested = 0;
  for (auto& [name, spans] : tracks) {
    std::ranges::sort(spans);
    std::vector<int64_t> open_ends;
    for (const auto& [start, negated_end] : spans) {
      while (!open_ends.empty() && open_ends.back() <= start) open_ends.pop_back();
      badly_nested += !open_ends.empty() && -negated_end > open_ends.back() ? 1 : 0;
      open_ends.push_back(-negated_end);
    }
  }
  CHECK(badly_nested == 0);
  CHECK(std::ranges::any_of(tracks.at("infeed actor 0"), [&](const Span& span) {
    return span.first > training.first && span.first < -training.second;
  }));
}

}  // namespace
}  // namespace chorus::testing
