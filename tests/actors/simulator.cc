#include "tests/actors/simulator.h"

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/scheduler/test_coordinator.hpp>
#include <stdexcept>

#include "chorus/actors/support/start.h"
#include "chorus/runtime/cuda/cuda_platform.h"
#include "chorus/runtime/device/wait.h"
#include "chorus/runtime/host/pump.h"

namespace chorus::testing {
namespace {

struct TestConfig : caf::actor_system_config {
  TestConfig() { set("scheduler.policy", caf::atom("testing")); }
};

}  // namespace

struct Simulator::Parts final : WaitHook {
  explicit Parts(std::mt19937& random) : random(random) {}

  bool Step() {
    // A stream that polls a device can find nothing for some rounds, and then go on.
    constexpr int kRounds = 16;
    const int first = static_cast<int>(random() % 3);
    for (int turn = first; turn < first + 3 * kRounds; ++turn) {
      if (turn % 3 == 0 ? DeliverOne() : turn % 3 == 1 ? pump.Step(random()) : poll_device())
        return true;
    }
    return false;
  }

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
  std::function<bool()> poll_device = [] { return false; };
  TestConfig config;
  caf::actor_system system{config};
  caf::scheduler::test_coordinator& scheduler =
      static_cast<caf::scheduler::test_coordinator&>(system.scheduler());
  std::unique_ptr<Runtime> runtime;
};

Simulator::Simulator(std::mt19937& random, RuntimeOptions options)
    : parts_(std::make_unique<Parts>(random)) {
  Substitutes substitutes = {.workers = parts_->pump.workers()};
  if (options.platform == "cuda") {
    PumpedCudaPlatform cuda = MakePumpedCudaPlatform();
    substitutes.platform = std::move(cuda.platform);
    parts_->poll_device = std::move(cuda.pump);
  }
  auto runtime = StartWith(parts_->system, std::move(options), std::move(substitutes));
  if (!runtime.ok()) throw std::runtime_error(runtime.status().ToString());
  parts_->runtime = *std::move(runtime);
  WaitHook::Exchange(parts_.get());
}

bool Simulator::PollDevice() { return parts_->poll_device(); }

Simulator::~Simulator() {
  parts_->runtime.reset();
  RunUntilQuiet();
  WaitHook::Exchange(nullptr);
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
