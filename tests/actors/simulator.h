#pragma once

#include <memory>
#include <random>

#include "chorus/actors/runtime.h"

namespace chorus::testing {

/// A whole runtime on this thread. Actors, streams, the device's completions and the clock move
/// only in Step(), in an order that `random` decides, so a seed replays a run. Waiting on a future
/// steps until it is ready, and throws std::runtime_error if nothing can move.
class Simulator {
 public:
  Simulator(std::mt19937& random, RuntimeOptions options);
  ~Simulator();

  Runtime& runtime();
  /// Delivers one message, or runs one stream, or polls the device. False if none could.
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
