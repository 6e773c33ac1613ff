// Two actors race on a counter, so that ThreadSanitizer is shown to see through CAF.

#include <atomic>
#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <thread>

namespace {

int planted_counter = 0;
std::atomic<int> running = 0;

// Both handlers run at once, and relaxed atomics order nothing between them.
void Race(caf::event_based_actor* /*self*/) {
  running.fetch_add(1, std::memory_order_relaxed);
  while (running.load(std::memory_order_relaxed) < 2) std::this_thread::yield();
  ++planted_counter;
}

}  // namespace

int main() {
  caf::actor_system_config config;
  caf::actor_system system(config);
  system.spawn(Race);
  system.spawn(Race);
}
