#pragma once

#include <functional>
#include <utility>

#include "chorus/runtime/device/doorbell.h"
#include "chorus/runtime/device/mpsc_queue.h"

namespace chorus {

/// How any thread leaves news for an actor, which is woken once for each batch.
template <class T>
class NewsQueue {
 public:
  /// Called once, before any news. `wake` has the actor call Drain(), and is safe on any thread.
  void Connect(std::function<void()> wake) {
    bell_.Connect(std::move(wake));
    bell_.Arm();
  }

  void Push(T news) {
    queue_.Push(std::move(news));
    bell_.Ring();
  }

  /// For the actor. Calls `hear` on each piece of news, oldest first.
  template <class Hear>
  void Drain(Hear&& hear) {
    bell_.Arm();
    queue_.Drain(hear);
  }

  /// For the actor. Drops the news that is here, and all that comes later.
  void Close() {
    queue_.Close();
    queue_.Drain([](T& /*news*/) {});
  }

 private:
  MpscQueue<T> queue_;
  Doorbell bell_;
};

}  // namespace chorus
