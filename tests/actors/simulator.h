#pragma once

#include <memory>
#include <random>

#include "chorus/actors/runtime.h"
#include "chorus/runtime/device/task_queue.h"

namespace chorus::testing {

/// Workers, and the connections to them, which move only in Step().
class SimulatedNetwork {
 public:
  virtual ~SimulatedNetwork() = default;
  /// Puts the replicas of `options` on the workers, whose actors and threads come from here.
  virtual void Serve(caf::actor_system& system, TaskQueueFactory queues,
                     RuntimeOptions& options) = 0;
  virtual bool Step(std::mt19937& random) = 0;

  virtual int count() const = 0;
  /// Ends a worker's present connections. New ones can be made.
  virtual void Break(int worker) = 0;
  /// While it is delayed, nothing passes to or from a worker.
  virtual void SetDelayed(int worker, bool delayed) = 0;
};

/// A whole runtime on this thread. Actors, streams, the device's completions and the clock move
/// only in Step(), in an order that `random` decides, so a seed replays a run. Waiting on a future
/// steps until it is ready, and throws std::runtime_error if nothing can move.
class Simulator {
 public:
  Simulator(std::mt19937& random, RuntimeOptions options,
            std::unique_ptr<SimulatedNetwork> network = nullptr);
  ~Simulator();

  Runtime& runtime();
  /// Null without workers.
  SimulatedNetwork* network() const;
  /// Of the application and its workers.
  size_t CountActors() const;
  /// Delivers one message, or runs one stream, or polls the device, or moves a packet. False if
  /// none could.
  bool Step();
  /// Only does the work of the platform's own threads. False if they have none.
  bool PollDevice();
  void RunUntilQuiet();
  void AdvanceClock(absl::Duration duration);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace chorus::testing
