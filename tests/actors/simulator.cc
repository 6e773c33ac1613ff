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
    const int first = static_cast<int>(random() % 4);
    for (int turn = first; turn < first + 4 * kRounds; ++turn) {
      if (turn % 4 == 0   ? DeliverOne()
          : turn % 4 == 1 ? pump.Step(random())
          : turn % 4 == 2 ? PollDevice()
                          : network != nullptr && network->Step(random)) {
        return true;
      }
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
  std::unique_ptr<SimulatedNetwork> network;
  std::unique_ptr<Runtime> runtime;
};

Simulator::Simulator(std::mt19937& random, RuntimeOptions options,
                     std::unique_ptr<SimulatedNetwork> network)
    : parts_(std::make_unique<Parts>(random)) {
  // The CUDA platform's own threads have a pump apart, which moves while a driver call blocks.
  const auto queues = [&parts = *parts_](const std::string& name) {
    return (name.starts_with("chorus-") ? parts.platform_pump : parts.pump).queues()(name);
  };
  if ((parts_->network = std::move(network)))
    parts_->network->Serve(parts_->system, queues, options);
  auto runtime = StartWith(parts_->system, std::move(options), queues);
  if (!runtime.ok()) throw std::runtime_error(runtime.status().ToString());
  parts_->runtime = *std::move(runtime);
}

bool Simulator::PollDevice() { return parts_->PollDevice(); }

Simulator::~Simulator() {
  for (int worker = 0; network() && worker < network()->count(); ++worker)
    network()->SetDelayed(worker, false);
  parts_->runtime.reset();
  RunUntilQuiet();
}

Runtime& Simulator::runtime() { return *parts_->runtime; }

SimulatedNetwork* Simulator::network() const { return parts_->network.get(); }

size_t Simulator::CountActors() const { return parts_->system.registry().running(); }

bool Simulator::Step() { return parts_->Step(); }

void Simulator::RunUntilQuiet() {
  while (Step()) {
  }
}

void Simulator::AdvanceClock(absl::Duration duration) {
  parts_->scheduler.advance_time(absl::ToChronoNanoseconds(duration));
}

}  // namespace chorus::testing
