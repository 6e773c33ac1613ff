#include "chorus/runtime/plan/report.h"

#include "chorus/runtime/hlo/parser.h"
#include "tests/support/status.h"

namespace chorus::plan {
namespace {

using testing::Unwrap;

TEST_CASE("the report and the picture say what is live at the peak, and from where") {
  const auto module = Unwrap(hlo::Parse(R"(e {
    x = f32[1024] parameter(0)
    small = f32[256] slice(x), slice={[0:256]}
    large = f32[512] concatenate(small, small), dimensions={0}, metadata={op_name="</title>&\033" source_file="net.py" source_line=7}
    ROOT r = f32[1] slice(large), slice={[0:1]}
  })"));
  const Plan plan = Unwrap(MakePlan(*module));
  const Peak peak = FindPeak(plan);
  CHECK(peak.bytes == 3072);
  CHECK(plan.steps()[peak.step]->name() == "large");
  REQUIRE(peak.live.size() == 2);
  CHECK(NameOf(*peak.live[0]) == "large");
  CHECK(SourceOf(*peak.live[1]) == "slice on line 3");
  CHECK_THAT(Report(plan, 1), Contains("f32[512]  large  </title>&? at net.py:7") &&
                                  Contains("1.00 KiB  in 1 more"));
  CHECK_THAT(DrawSvg(plan),
             Contains("&#60;/title&#62;&#38;? at net.py:7</title>") && Contains(">small</text>"));
}

TEST_CASE("a plan with no temporaries can be shown") {
  const auto module = Unwrap(hlo::Parse("e { r = () tuple() }"));
  const Plan plan = Unwrap(MakePlan(*module));
  CHECK_THAT(Report(plan), Contains("0 steps") && !Contains("peak"));
  CHECK_THAT(DrawSvg(plan), Contains("0 B of temporary device memory") && !Contains("nan"));
}

TEST_CASE("the picture keeps any character that XML allows, and only those") {
  const auto module = Unwrap(hlo::Parse(R"(e {
    x = f32[8] parameter(0)
    a = f32[16] concatenate(x, x), dimensions={0}, metadata={op_name="größe/层😀 \377 \357\277\277 \345\261"}
    ROOT r = f32[1] slice(a), slice={[0:1]}
  })"));
  CHECK_THAT(DrawSvg(Unwrap(MakePlan(*module))), Contains("größe/层😀 \uFFFD ? \uFFFD on line"));
}

}  // namespace
}  // namespace chorus::plan
