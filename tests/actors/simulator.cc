#include "tests/actors/simulator.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <stdexcept>

#include "chorus/actors/support/start.h"
#include "chorus/runtime/device/wait.h"
#include "tests/support/pump.h"

namespace chorus::testing {
namespace {

struct TestConfig : caf::actor_system_config {
  TestConfig() { set("scheduler.policy", caf::atom("testing")); }
};

}  // namespace

struct Simulator::Parts final : WaitHook {
  explicit Parts(std::mt19937& random) : random(random) { Exchange(this); }
  ~Parts() { Exchange(nullptr); }

  bool Step() {
    // A stream that polls a device can find nothing for some rounds, and then go on.
    constexpr int kRounds = 16;
    const int first = static_cast<int>(random() % 3);
    for (int turn = first; turn < first + 3 * kRounds; ++turn) {
      if (turn % 3 == 0 ? DeliverOne() : turn % 3 == 1 ? pump.Step(random()) : PollDevice())
        return true;
    }
    return false;
  }

  bool PollDevice() { return platform_pump.Step(random()); }

  bool DeliverOne() {
    if (scheduler.jobs.empty()) return false;
    std::swap(scheduler.jobs.front(), scheduler.jobs[random() % scheduler.jobs.size()]);
    return scheduler.try_run_once();
  }

  void Suspend(absl::FunctionRef<bool()> ready) override {
    while (!ready()) {
      if (!Step() && !ready()) throw std::runtime_error("the simulation is stuck");
    }
  }

  std::mt19937& random;
  Pump pump;
  Pump platform_pump;
  TestConfig config;
  caf::actor_system system{config};
  caf::scheduler::test_coordinator& scheduler =
      static_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  std::unique_ptr<Runtime> runtime;
};

Simulator::Simulator(std::mt19937& random, RuntimeOptions options)
    : parts_(std::make_unique<Parts>(random)) {
  // The CUDA platform's own threads have a pump apart, which moves while a driver call blocks.
  const auto queues = [&parts = *parts_](const std::string& name) {
    return (name.starts_with("chorus-") ? parts.platform_pump : parts.pump).queues()(name);
  };
  auto runtime = StartWith(parts_->system, std::move(options), queues);
  if (!runtime.ok()) throw std::runtime_error(runtime.status().ToString());
  parts_->runtime = *std::move(runtime);
}

bool Simulator::PollDevice() { return parts_->PollDevice(); }

Simulator::~Simulator() {
  parts_->runtime.reset();
  RunUntilQuiet();
}

Runtime& Simulator::runtime() { return *parts_->runtime; }

bool Simulator::Step() { return parts_->Step(); }

void Simulator::RunUntilQuiet() {
  while (Step()) {
  }
}

void Simulator::AdvanceClock(absl::Duration duration) {
  parts_->scheduler.advance_time(absl::ToChronoNanoseconds(duration));
}

}  // namespace chorus::testing
