// Executions that take literals and give values, and arguments by name.

#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

const Literal& Filled() {
  static const Literal filled = Repeat(0x07070707);
  return filled;
}

TEST_CASE("one request takes literals and gives chosen results by value") {
  Rig rig({.replicas = 2});
  const ProgramId pair = rig.Load("pair");
  const Literal first = Repeat(1);
  const Results both =
      rig.Must(Invoke{.program = pair, .arguments = {first, Repeat(2)}, .fetch = {1, 0}});
  CHECK((both.values == std::vector{Repeat(2), Filled()} && both.handles.empty() &&
         first == Repeat(1)));
  CHECK(rig.Must(Invoke{.program = rig.Load("sum"), .arguments = {Repeat(4)}, .fetch = {0}})
            .values[0] == Repeat(8));
  rig.AwaitNothingInUse();

  const Handle far = rig.Must(Upload{.values = {Repeat(3)}, .replica = 1});
  const Results one = rig.Must(
      Invoke{.program = pair, .arguments = {first, far}, .fetch = {0}, .least_busy = true});
  CHECK((one.values == std::vector{Filled()} && one.replicas == std::vector{1}));
  CHECK(rig.Get(one.handles.at(0), 1) == Repeat(3));
}

TEST_CASE("large and dynamic literals go through an Invoke whole") {
  Rig rig;
  const Shape bounded = Shape::Of<float>({8}).WithDynamicDim(0);
  const Literal large = Block(5 << 20);
  const Literal few = Literal::Vector<float>({1, 2, 3});
  CHECK(
      rig.Must(
             Invoke{.program = rig.LoadIdentity(large.shape()), .arguments = {large}, .fetch = {0}})
          .values[0] == large);
  CHECK(rig.Must(Invoke{.program = rig.LoadIdentity(bounded), .arguments = {few}, .fetch = {0}})
            .values[0] == few);
}

TEST_CASE("an Invoke that is refused or stopped leaves nothing behind") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");
  const Handle kept = rig.Put(Repeat(1));
  REQUIRE_ERROR(rig.Call(Invoke{.program = pair, .arguments = {kept, Literal::Scalar(1.0F)}}),
                kInvalidArgument, "('source')");
  REQUIRE_ERROR(rig.Call(Invoke{.program = pair, .arguments = {kept, kept}, .fetch = {2}}),
                kInvalidArgument, "result 2");
  CHECK(rig.Get(kept) == Repeat(1));
  rig.Must(Release{{kept}});

  const Future<Results> stuck = rig.client().Send(
      Invoke{.program = rig.LoadGated(Quad()), .arguments = {Repeat(1)}, .fetch = {0}});
  rig.gate().AwaitArrivals(1);
  rig.Must(Cancel());
  REQUIRE_ERROR(stuck.Get(), kCancelled, "cancelled");
  rig.AwaitNothingInUse();
}

TEST_CASE("arguments and results go by name, and errors give every name that is wrong") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");
  const Handle target = rig.Put(Repeat(1));
  const Results results =
      rig.Must(Invoke{.program = pair,
                      .named = {{"source", Repeat(2)}, {"target", target, Donation::kUpdate}},
                      .fetch = {"copy"}});
  CHECK((results.values == std::vector{Repeat(2)} && results.handles == std::vector{target}));
  CHECK(rig.Get(target) == Filled());

  const absl::Status refusal =
      rig.Call(Invoke{.program = pair,
                      .named = {{"sauce", target}, {"target", target}, {"target", target}}})
          .status();
  for (const char* part :
       {"no parameter 'sauce'", "'target' is given twice", "('source') is missing"})
    REQUIRE_ERROR(refusal, kInvalidArgument, part);
  REQUIRE_ERROR(rig.Call(Invoke{.program = pair, .arguments = {target, target}, .fetch = {"cope"}}),
                kInvalidArgument, "it has filled, copy");
}

TEST_CASE("a bound program has the parameters that are left, and never donates the others") {
  Rig rig;
  const ProgramId pair = rig.Load("pair");
  const Handle target = rig.Put(Repeat(1));
  const Program bound = rig.Must(Bind{pair, {{"target", target}}});
  rig.Must(Unload{pair});
  CHECK((bound.signature.parameter_names == std::vector<std::string>{"source"} &&
         bound.signature.aliases.empty()));
  CHECK(Unwrap(rig.client().Run(bound, {Repeat(2)})) == std::vector{Filled(), Repeat(2)});
  CHECK(rig.Must(Invoke{.program = bound.id, .arguments = {Repeat(3)}, .fetch = {1}}).values[0] ==
        Repeat(3));
  CHECK(rig.Get(target) == Repeat(1));
  REQUIRE_ERROR(rig.Call(Bind{bound.id, {{"target", target}}}), kInvalidArgument,
                "no parameter 'target'");

  // The result is carried into the first parameter that is not bound.
  const Future<Handles> ended = rig.client().Send(RunOverFeeds{.program = bound.id,
                                                               .arguments = {rig.Put(Repeat(4))},
                                                               .outfeed_results = {1},
                                                               .max_steps = 2,
                                                               .reply = ReplyWhen::kDone});
  CHECK(rig.Get(Unwrap(ended.Get()).handles.at(0)) == Filled());
  for (const Literal& expected : {Repeat(4), Filled()})
    CHECK(Unwrap(rig.Out(Dequeue()).Get()).items[0] == expected);
  CHECK(rig.Get(target) == Repeat(1));

  rig.Must(Release{{target}});
  REQUIRE_ERROR(rig.client().Run(bound, {Repeat(2)}), kInvalidArgument, "('target')");
}

}  // namespace
}  // namespace chorus::testing
