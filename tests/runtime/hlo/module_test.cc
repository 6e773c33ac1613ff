#include "chorus/runtime/hlo/module.h"

#include "chorus/runtime/hlo/parser.h"
#include "chorus/runtime/hlo/printer.h"
#include "chorus/runtime/hlo/verifier.h"
#include "tests/support/status.h"

namespace chorus::hlo {
namespace {

using testing::Unwrap;
using Instructions = std::vector<Instruction*>;

std::string Names(const Instructions& instructions) {
  std::string names;
  for (const Instruction* it : instructions) names += it->name();
  return names;
}

TEST_CASE("edits keep uses and control edges consistent") {
  const auto module = Unwrap(Parse(R"(e {
    a = f32[] parameter(0)
    b = f32[] negate(a)
    c = f32[] abs(a), control-predecessors={b}
    d = f32[] sine(a), control-predecessors={c}
    ROOT r = f32[] add(c, c)
  })"));
  Computation& entry = *module->entry();
  const Instructions all = entry.instructions();
  Instruction *a = all[0], *b = all[1], *c = all[2], *d = all[3], *r = all[4];
  CHECK(Names(a->users()) == "bcd");
  CHECK(c->uses().size() == 2);
  CHECK(c->users() == Instructions{r});

  SECTION("replacing") {
    Instruction* n = entry.Add(Opcode::kCos, a->shape(), {a});
    n->set_name("n");
    entry.Replace(c, n);
    CHECK(c->removed());
    CHECK(r->operands() == Instructions{n, n});
    CHECK(Names(a->users()) == "bdn");
    CHECK(n->control_predecessors() == Instructions{b});
    CHECK(n->position().line == 4);
    CHECK(Names(entry.PostOrder()) == "abndr");
  }
  SECTION("wrapping the root") {
    Instruction* outer = entry.Add(Opcode::kNegate, r->shape(), {r});
    r->ReplaceAllUsesWith(outer);
    CHECK(entry.root() == outer);
    CHECK(outer->operand(0) == r);
  }
  SECTION("removing keeps the order that it gave") {
    entry.Replace(c, a);
    CHECK(d->control_predecessors() == Instructions{b});
  }
  SECTION("dead code") {
    CHECK(entry.RemoveDeadInstructions());
    CHECK(Names(entry.instructions()) == "acr");
    CHECK(!entry.RemoveDeadInstructions());
  }
  REQUIRE_OK(Verify(*module));
}

TEST_CASE("side effects are not dead code") {
  const auto module = Unwrap(Parse(R"(
    speak { x = f32[] parameter(0) t = token[] after-all() o = token[] outfeed(x, t) }
    e { x = f32[] parameter(0) c = token[] call(x), to_apply=speak ROOT y = f32[] negate(x) })"));
  CHECK(!module->entry()->RemoveDeadInstructions());
}

TEST_CASE("an inlined call prints with distinct names") {
  const auto module = Unwrap(Parse(R"(
    f { x = f32[] parameter(0) y = f32[] negate(x) }
    e { y = f32[] parameter(0) c = f32[] call(y), to_apply=f })"));
  Instruction* call = module->entry()->root();
  module->entry()->Replace(call, module->entry()->Inline(*call->callee(), call->operands()));
  CHECK(module->RemoveUnusedComputations());
  CHECK(Print(*module->entry()) ==
        "%e {\n  %y = f32[] parameter(0)\n  ROOT %y.1 = f32[] negate(%y)\n}\n");
}

TEST_CASE("a donor pairs with the first unclaimed result of its shape") {
  const auto module = Unwrap(Parse(R"(
    HloModule m, input_output_alias={{1}: (1, {})}, buffer_donor={(0, {}), (2, {})}
    e {
      a = f32[2] parameter(0) b = f32[2] parameter(1) c = f32[3] parameter(2)
      n = s32[2] convert(a)
      ROOT r = (s32[2], f32[2], f32[2]) tuple(n, a, b)
    })"));
  module->PairDonors();
  CHECK(module->config().input_output_alias == std::vector<LeafAlias>{{1, 1, 0}, {2, 0, 0}});
  CHECK(module->config().buffer_donor.empty());
}

TEST_CASE("a long chain needs no deep stack") {
  Module module;
  Computation* entry = module.AddComputation("main");
  module.set_entry(entry);
  Instruction* last = entry->AddParameter(Shape::Of<float>());
  for (int i = 0; i < 100'000; ++i) last = entry->Add(Opcode::kNegate, last->shape(), {last});
  entry->set_root(last);
  Instructions backwards = entry->instructions();
  std::ranges::reverse(backwards);
  entry->SetOrder(backwards);
  CHECK(entry->PostOrder().back() == last);
  REQUIRE_OK(Verify(module));
}

}  // namespace
}  // namespace chorus::hlo
