#pragma once

#include <atomic>
#include <functional>
#include <utility>

namespace chorus {

/// Calls an actor at most once for each time that it asked, so news arrives in batches.
///
/// The actor arms the bell and then looks for news; others leave news and then ring. Either the
/// actor sees the news or the ringer sees the bell armed.
class Doorbell {
 public:
  /// Called once, before anything rings. `notify` is safe on any thread.
  void Connect(std::function<void()> notify) { notify_ = std::move(notify); }
  void Arm() {
    if (!armed_.load()) armed_ = true;
  }
  void Ring() {
    if (armed_.load() && armed_.exchange(false)) notify_();
  }

 private:
  std::atomic<bool> armed_ = false;
  std::function<void()> notify_;
};

}  // namespace chorus
