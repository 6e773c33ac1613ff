#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <caf/send.hpp>
#include <latch>
#include <set>
#include <sstream>

#include "chorus/actors/client.h"
#include "chorus/actors/support/settings.h"
#include "tests/support/limits.h"
#include "tests/support/status.h"

namespace chorus::testing {
namespace {

// CAF's own workers steal only after this long, which makes a delay into a hang.
void NeverSteal(caf::actor_system_config& config) {
  config.set("work-stealing.aggressive-poll-attempts", 0);
  config.set("work-stealing.relaxed-steal-interval", 1'000'000'000);
}

// An actor that runs `handler` for its one message.
caf::actor Once(caf::actor_system& system, std::function<void(caf::event_based_actor*)> handler) {
  return system.spawn<caf::lazy_init>([handler](caf::event_based_actor* self) -> caf::behavior {
    return {[self, handler](int) {
      handler(self);
      self->quit();
    }};
  });
}

TEST_CASE("requests are served while the application's handlers hold all threads but one") {
  caf::actor_system_config config;
  Configure(config);
  NeverSteal(config);
  config.set("scheduler.max-threads", 4);
  std::latch held(3), released(1);
  caf::actor_system system(config);
  for (int i = 0; i < 3; ++i)
    caf::anon_send(Once(system, [&](auto*) { held.count_down(), released.wait(); }), 0);
  held.wait();
  const auto runtime = Unwrap(Runtime::Start(system, {.platform = "host"}));
  Client client(*runtime);
  for (int i = 0; i < 20; ++i) CHECK(client.Call(GetStatistics()).ok());
  released.count_down();
}

TEST_CASE("actors that a long handler wakes do not wait for it to end") {
  caf::actor_system_config config;
  Configure(config);
  NeverSteal(config);
  config.set("scheduler.max-threads", 4);
  caf::actor_system system(config);
  for (int round = 0; round < 20; ++round) {
    // Each of the four needs a thread of its own before any can end.
    std::latch together(4);
    std::vector<caf::actor> others(3);
    for (caf::actor& other : others)
      other = Once(system, [&](auto*) { together.arrive_and_wait(); });
    caf::anon_send(Once(system,
                        [&](caf::event_based_actor* self) {
                          for (const caf::actor& other : others) self->send(other, 0);
                          together.arrive_and_wait();
                        }),
                   0);
    system.await_all_actors_done();
  }
}

TEST_CASE("a chain of messages stays on its worker until a tick has passed") {
  caf::actor_system_config config;
  Configure(config);
  NeverSteal(config);
  config.set("work-stealing.relaxed-sleep-duration", caf::timespan(std::chrono::hours(1)));
  std::set<std::thread::id> threads;
  caf::actor_system system(config);
  caf::actor next;
  for (int i = 0; i < 100; ++i) {
    next = Once(system, [&threads, next](caf::event_based_actor* self) {
      threads.insert(std::this_thread::get_id());
      if (next) self->send(next, 0);
    });
  }
  caf::anon_send(next, 0);
  system.await_all_actors_done();
  CHECK(threads.size() == 1);
}

TEST_CASE("the application's own choice of scheduler stands") {
  caf::actor_system_config config;
  SECTION("from a file") {
    Configure(config);
    std::istringstream file("[scheduler]\npolicy='testing'\n");
    REQUIRE(!config.parse(std::vector<std::string>(), file));
  }
  SECTION("as a module") {
    config.module_factories.emplace_back(
        [](caf::actor_system& system) { return new caf::scheduler::test_coordinator(system); });
    Configure(config);
  }
  caf::actor_system system(config);
  CHECK(dynamic_cast<caf::scheduler::test_coordinator*>(&system.scheduler()) != nullptr);
}

TEST_CASE("an actor system that cannot have all of its threads is ResourceExhausted") {
  if (!kCanLimitAddressSpace) return;
  // Two workers, the clock and the printer.
  const int threads = GENERATE(range(0, 5));
  caf::actor_system_config config;
  config.set("scheduler.max-threads", 2);
  const ScopedThreadLimit limit(threads);
  if (threads == 4) {
    REQUIRE_OK(StartActorSystem(config));
  } else {
    REQUIRE_ERROR(StartActorSystem(config), kResourceExhausted, "cannot start a thread");
    REQUIRE_ERROR(Runtime::Start({.platform = "host"}), kResourceExhausted, "ulimit -u");
  }
}

}  // namespace
}  // namespace chorus::testing
