// What only an application's own actors can do: typed requests, ownership, and subscriptions.

#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scoped_actor.hpp>
#include <sstream>

#include "chorus/messages/protocol.h"
#include "tests/support/rig.h"
#include "tests/support/scripted_compiler.h"

namespace chorus::testing {
namespace {

template <class Actor, class Message>
constexpr bool kAccepts = caf::response_type<typename Actor::signatures, Message>::valid;
static_assert(kAccepts<ServiceActor, Execute> && !kAccepts<ServiceActor, Enqueue>);
static_assert(kAccepts<InfeedActor, Enqueue> && !kAccepts<InfeedActor, Dequeue>);
static_assert(kAccepts<OutfeedActor, Subscribe> && !kAccepts<OutfeedActor, int>);

template <class Actor, class Request>
absl::StatusOr<typename Request::Reply> Ask(caf::scoped_actor& self, const Actor& actor,
                                            Request request) {
  absl::StatusOr<typename Request::Reply> answer;
  self->request(actor, caf::infinite, std::move(request))
      .receive([&](typename Request::Reply& reply) { answer = std::move(reply); },
               [&](const caf::error& error) { answer = ToStatus(error); });
  return answer;
}

Literal Item(int seed) { return Pattern(Quad(), seed); }

TEST_CASE("handles that were handed over outlive their first owner, with the work behind them") {
  Rig rig;
  const ServiceActor& service = rig.runtime().endpoints().service;
  auto heir = std::make_unique<caf::scoped_actor>(rig.runtime().system());
  Handle inherited;
  Handle kept;
  Handle dropped;
  {
    caf::scoped_actor self(rig.runtime().system());
    const Handle value = Unwrap(Ask(self, service, Upload{{Item(1)}}));
    inherited = Unwrap(Ask(self, service, Execute{rig.LoadGated(Quad()), {value}})).handles[0];
    REQUIRE_OK(Ask(self, service, HandOver{.handles = {inherited}, .to = (*heir)->address()}));
    kept = Unwrap(Ask(self, service, Upload{{Item(2)}}));
    REQUIRE_OK(Ask(self, service, HandOver{{kept}}));
    dropped = Unwrap(Ask(self, service, Upload{{Item(3)}}));
    REQUIRE_ERROR(Ask(self, service, HandOver{{dropped, Handle()}}), kNotFound, "handle 0");
  }
  rig.AwaitStatistics([](const Statistics& now) { return now.handles == 2; });
  rig.gate().Open();
  CHECK(rig.Get(inherited) == Item(1));
  heir.reset();
  rig.AwaitStatistics([](const Statistics& now) { return now.handles == 1; });
  CHECK(rig.Get(kept) == Item(2));
}

TEST_CASE("a subscriber is pushed one item for each credit, and then the end") {
  Rig rig;
  caf::scoped_actor self(rig.runtime().system());
  const OutfeedActor outfeed =
      Unwrap(Ask(self, rig.runtime().endpoints().service, GetEndpoints())).outfeeds.at(0);
  const auto sink = caf::actor_cast<OutfeedSink>(self.ptr());
  REQUIRE_ERROR(Ask(self, outfeed, Subscribe{}), kInvalidArgument, "no sink");
  REQUIRE_OK(Ask(self, outfeed, Subscribe{sink, 2}));
  REQUIRE_ERROR(Ask(self, outfeed, Subscribe{sink, 2}), kFailedPrecondition,
                "already has a subscriber");
  REQUIRE_ERROR(rig.Out(Dequeue()).Get(), kFailedPrecondition, "has a subscriber");

  const Future<Handles> echo = rig.StartEcho(Quad());
  rig.In(Enqueue{{Item(0), Item(1), Item(2), Item(3), Item(4)}});
  rig.In(Close());
  REQUIRE_OK(echo.Get());
  std::vector<Literal> items;
  const auto receive_until = [&](size_t count) {
    while (items.size() < count) {
      self->receive([&](const OutfeedItems& pushed) {
        items.insert(items.end(), pushed.items.begin(), pushed.items.end());
      });
    }
  };
  receive_until(2);
  CHECK(rig.Must(GetStatistics()).replicas[0].outfeed.queued_items == 3);

  REQUIRE_OK(Ask(self, outfeed, Unsubscribe()));
  items.push_back(Unwrap(rig.Out(Dequeue()).Get()).items.at(0));
  REQUIRE_OK(Ask(self, outfeed, Subscribe{sink, 0}));
  self->send(outfeed, Grant{2});
  receive_until(5);
  CHECK(items == std::vector{Item(0), Item(1), Item(2), Item(3), Item(4)});
  self->receive([](const OutfeedEnd& end) { REQUIRE_OK(end.status); });
}

TEST_CASE("a subscriber that ends frees the outfeed") {
  Rig rig;
  {
    caf::scoped_actor self(rig.runtime().system());
    REQUIRE_OK(Ask(self, rig.runtime().endpoints().outfeeds[0],
                   Subscribe{caf::actor_cast<OutfeedSink>(self.ptr()), 1}));
  }
  rig.Out(Close());
  REQUIRE_ERROR(rig.Out(Dequeue()).Get(), kOutOfRange, "has ended");
}

TEST_CASE("a producer that crashes fails the program that reads its stream") {
  Rig rig;
  const Future<Handles> echo = rig.StartEcho(Quad());
  rig.runtime().system().spawn([infeed = rig.runtime().endpoints().infeeds[0],
                                item = Item(1)](caf::event_based_actor* self) {
    self->request(infeed, caf::infinite, Enqueue{{item}}).then([self](Done) {
      self->quit(caf::sec::runtime_error);
    });
  });
  REQUIRE_ERROR(echo.Get(), kAborted, "producer crashed");
  CHECK(Unwrap(rig.Out(Dequeue()).Get()).items == std::vector{Item(1)});
}

TEST_CASE("two runtimes live in the application's system, under its settings") {
  caf::actor_system_config config;
  config.set("work-stealing.aggressive-poll-attempts", 7);
  Configure(config);
  std::istringstream file("[chorus]\nreplicas=3\nmemory-limit=4096\n");
  REQUIRE(!config.parse(std::vector<std::string>(), file));
  CHECK(caf::get_or(config, "work-stealing.aggressive-poll-attempts", 0) == 7);
  CHECK(caf::get_or(config, "work-stealing.moderate-poll-attempts", 1) == 0);

  caf::actor_system system(config);
  auto first = Unwrap(Runtime::Start(system));
  const auto second = Unwrap(Runtime::Start(system));
  Client survivor(*second);
  Client orphan(*first);
  const Handle handle = Unwrap(survivor.Call(Upload{{Item(1)}}));
  REQUIRE_ERROR(orphan.Call(Download{handle}), kNotFound, "unknown");
  first.reset();
  REQUIRE_ERROR(orphan.Call(GetStatistics()), kUnavailable, "shut down");
  CHECK(Unwrap(survivor.Call(Download{handle, 2})) == Item(1));
  CHECK(Unwrap(survivor.Call(GetStatistics())).replicas[0].device_memory.limit_bytes == 4096);
  REQUIRE_ERROR(survivor.Call(LoadProgram{"copy"}), kFailedPrecondition, "no compiler");
}

}  // namespace
}  // namespace chorus::testing
