// Whatever parses must print to text that parses alike, and must get a sound plan.

#include "chorus/runtime/hlo/parser.h"
#include "chorus/runtime/hlo/printer.h"
#include "chorus/runtime/hlo/verifier.h"
#include "chorus/runtime/plan/report.h"
#include "tests/fuzz/fuzzer.h"

void chorus::fuzz::Try(std::string_view input) {
  const auto module = hlo::Parse(input);
  if (!module.ok())
    return Require(!absl::IsInternal(module.status()), "a refusal blames the input");
  const std::string printed = hlo::Print(**module);
  const auto again = hlo::Parse(printed);
  Require(again.status());
  Require(hlo::Print(**again) == printed, "printing is stable");

  const auto ordering = static_cast<plan::Ordering>(input.size() % 3);
  const plan::Options options = {.ordering = [&](const hlo::Computation&) { return ordering; },
                                 .budget = {.work = 20'000}};
  const auto plan = plan::MakePlan(**module, options);
  if (absl::IsResourceExhausted(plan.status())) return;
  Require(plan.status());
  Require(hlo::Verify(**module));
  Require(plan::VerifyPlan(*plan, options));
  Require(!plan::Report(*plan).empty() && !plan::DrawSvg(*plan).empty(), "a plan can be shown");
}
