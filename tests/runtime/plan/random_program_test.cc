#include "tests/runtime/plan/random_program.h"

#include <random>

#include "chorus/runtime/hlo/parser.h"
#include "chorus/runtime/hlo/verifier.h"
#include "chorus/runtime/plan/internal.h"
#include "tests/support/status.h"

namespace chorus::plan {
namespace {

using testing::Unwrap;

TEST_CASE("random programs keep their meaning and get a sound plan") {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    INFO("seed " << seed);
    const auto original = Unwrap(hlo::Parse(testing::RandomProgram(seed)));
    const testing::Vectors arguments = testing::RandomArguments(*original, seed);
    const Options options = {
        .ordering =
            [&](const hlo::Computation& each) {
              return Ordering((seed + seed / 3 % 2 * each.id()) % 3);
            },
        .scratch_bytes =
            [&](const hlo::Instruction& it) { return seed % 4 == 0 ? it.id() % 5 * 50 : 0; },
        .reuse = seed % 7 != 0,
        .budget = {.work = 100'000},
    };
    const auto module = original->Clone();
    const Plan plan = Unwrap(MakePlan(*module, options));
    REQUIRE_OK(hlo::Verify(*module));
    REQUIRE_OK(VerifyPlan(plan, options));
    REQUIRE(testing::Evaluate(*module->entry(), arguments) ==
            testing::Evaluate(*original->entry(), arguments));
  }
}

TEST_CASE("a plan for a dependency order holds in any order") {
  const Options options = {
      .ordering = [](const hlo::Computation&) { return Ordering::kDependencies; },
      .budget = {.work = 100'000}};
  for (uint32_t seed = 0; seed < 150; ++seed) {
    INFO("seed " << seed);
    const auto module = Unwrap(hlo::Parse(testing::RandomProgram(seed)));
    const Plan plan = Unwrap(MakePlan(*module, options));
    std::mt19937 random(seed);
    for (int turn = 0; turn < 4; ++turn) {
      for (hlo::Computation* computation : module->PostOrder()) {
        std::vector<hlo::Instruction*> order = computation->instructions();
        std::ranges::shuffle(order, random);
        computation->SetOrder(order);
        computation->SetOrder(computation->PostOrder());
      }
      REQUIRE_OK(VerifyPlan(plan, options));
    }
  }
}

TEST_CASE("the verifier finds any two live values that are made to overlap") {
  int planted = 0;
  for (uint32_t seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    const auto module = Unwrap(hlo::Parse(testing::RandomProgram(seed)));
    Plan plan = Unwrap(MakePlan(*module, {.reuse = false}));
    // Moves a result onto a temporary that a later step of the entry still reads.
    const std::vector<hlo::Instruction*> order = module->entry()->instructions();
    for (size_t i = 1; i < order.size(); ++i) {
      const hlo::Instruction &writer = *order[i - 1], &reader = *order[i];
      if (IsFree(writer) || IsFree(reader) || IsControlFlow(writer.opcode())) continue;
      const Slice victim = plan.slice(*reader.operand(0)), own = plan.slice(writer);
      if (victim.allocation != 0 || victim.size != own.size || victim == own) continue;
      PlanAccess access{plan};
      Slice& planned = access.leaves()[access.placements()[writer.id()].first_leaf];
      planned = victim;
      REQUIRE_ERROR(VerifyPlan(plan), kInternal, "the plan is wrong");
      planned = own;
      ++planted;
    }
    REQUIRE_OK(VerifyPlan(plan));
  }
  CHECK(planted > 5);
}

}  // namespace
}  // namespace chorus::plan
