#pragma once

#include <absl/status/statusor.h>

#include <csignal>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

namespace chorus::cli {

/// Takes over SIGINT and SIGTERM for its life. The first calls the handler. A second ends the
/// process at once, whatever it is waiting for.
class Interrupts {
 public:
  /// Call it on the only thread, since the others must inherit its signal mask.
  static absl::StatusOr<std::unique_ptr<Interrupts>> Watch();
  ~Interrupts();

  /// Sets the handler, or none. It is called now if the first signal has already come.
  void OnFirst(std::function<void()> handler);
  bool interrupted() const;

 private:
  Interrupts();
  void Run();

  sigset_t signals_;
  sigset_t earlier_mask_;
  mutable std::mutex mutex_;
  std::function<void()> handler_;
  bool interrupted_ = false;
  bool finished_ = false;
  std::thread watcher_;
};

}  // namespace chorus::cli
