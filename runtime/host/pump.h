#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "chorus/runtime/device/worker.h"

namespace chorus {

/// Workers with no threads, for deterministic tests: a task runs only when Step() picks it, on the
/// caller's thread. One that blocks in WaitUntil is suspended until its condition holds.
///
/// The pump must outlive its workers, and all of it belongs to one thread.
class Pump {
 public:
  WorkerFactory workers();

  /// How many workers can make progress now.
  size_t runnable() const { return Runnable().size(); }
  /// Runs one of them, chosen by `choice`, until its task returns or blocks. False if there is
  /// none.
  bool Step(size_t choice = 0);

 private:
  class PumpedWorker;

  std::vector<PumpedWorker*> Runnable() const;

  std::vector<PumpedWorker*> workers_;
};

}  // namespace chorus
