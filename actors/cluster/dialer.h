#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "chorus/actors/cluster/network.h"
#include "chorus/runtime/device/task_queue.h"

namespace chorus::cluster {

/// Makes a runtime's links to its workers, on a thread for each.
class Dialer {
 public:
  /// Checks the addresses, and starts the network for those that get a replica.
  static absl::StatusOr<std::shared_ptr<Dialer>> Create(const RuntimeOptions& options);

  std::string AddressOf(int worker) const { return lines_[worker].address.ToString(); }

  /// Blocks. An error names its worker.
  absl::StatusOr<std::vector<Network::Accepted>> DialAll();
  /// Tries until the worker is back, then calls `joined` on that thread.
  void Redial(int worker, std::function<void(Link)> joined);
  /// Closes every link, and blocks until the threads have ended. Called once.
  void Stop();

 private:
  struct Line {
    Address address;
    std::string hello;
    std::unique_ptr<TaskQueue> thread = MakeThreadQueue("dialer");
  };

  std::unique_ptr<Network> network_;
  std::vector<Line> lines_;
  std::atomic<bool> stop_ = false;
};

}  // namespace chorus::cluster
