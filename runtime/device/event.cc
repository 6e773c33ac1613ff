#include "chorus/runtime/device/event.h"

#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

void Fire(MpscQueue<std::function<void()>>& callbacks) {
  callbacks.Close();
  callbacks.Drain([](const std::function<void()>& callback) { callback(); });
}

}  // namespace

void Event::Record(const FenceRef& fence) {
  fence_ = fence;
  stage_.store(Stage::kRecorded, std::memory_order_release);
  Wake(this);
  Fire(when_recorded_);
}

void Event::Complete(absl::Status status) {
  status_ = std::move(status);
  stage_.store(Stage::kDone, std::memory_order_release);
  Wake(this);
  Fire(when_recorded_);
  Fire(when_done_);
}

void Event::When(Stage stage, std::function<void()> callback) {
  Callbacks& callbacks = stage == Stage::kDone ? when_done_ : when_recorded_;
  // A refused push leaves its argument whole.
  if (!callbacks.Push(std::move(callback))) callback();  // NOLINT(bugprone-use-after-move)
}

}  // namespace chorus
