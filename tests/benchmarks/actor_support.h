#pragma once

#include <caf/event_based_actor.hpp>
#include <functional>
#include <future>

#include "chorus/messages/protocol.h"
#include "tests/benchmarks/support.h"

namespace chorus::benchmarks {

/// A client actor that runs one function, and ends when it has no request outstanding.
class Driver final : public caf::event_based_actor {
 public:
  using Script = std::function<void(Driver&)>;

  /// The future is ready when the actor has ended.
  static std::future<void> Start(Runtime& runtime, Script script) {
    std::promise<void> ended;
    std::future<void> future = ended.get_future();
    runtime.system().spawn<Driver>(std::move(script), std::move(ended));
    return future;
  }

  Driver(caf::actor_config& config, Script script, std::promise<void> ended)
      : caf::event_based_actor(config), script_(std::move(script)), ended_(std::move(ended)) {}

  caf::behavior make_behavior() override {
    script_(*this);
    return {};
  }
  void on_exit() override { ended_.set_value(); }

  template <class Actor, class Request, class Then>
  void Ask(const Actor& actor, Request message, Then then) {
    request(actor, caf::infinite, std::move(message))
        .then(std::move(then), [](const caf::error& error) { Check(ToStatus(error)); });
  }

 private:
  const Script script_;
  std::promise<void> ended_;
};

}  // namespace chorus::benchmarks
