#include "chorus/actors/support/deleter_thread.h"

#include <unistd.h>

#include <memory>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

std::atomic<DeleterThread*> current = nullptr;

}  // namespace

DeleterThread::DeleterThread() : process_(getpid()) {}

absl::StatusOr<DeleterThread*> DeleterThread::Get() {
  DeleterThread* present = current.load();
  if (present != nullptr && present->process_ == getpid()) return present;
  std::unique_ptr<DeleterThread> fresh(new DeleterThread);
  // This starts the thread, so that no deleter can be refused for want of one.
  CHORUS_RETURN_IF_ERROR(fresh->queue_->Submit([] {}));
  return current.compare_exchange_strong(present, fresh.get()) ? fresh.release() : present;
}

bool DeleterThread::Flush(absl::Duration timeout) {
  const DeleterThread* const self = current.load();
  if (self == nullptr || self->process_ != getpid()) return true;
  const int64_t submitted = self->submitted_.load();
  return WaitUntil(&self->finished_, [&] { return self->finished_.load() >= submitted; }, timeout);
}

void DeleterThread::Submit(std::function<void()> deleter) {
  ++submitted_;
  auto task = [this, deleter = std::move(deleter)] {
    deleter();
    ++finished_;
    Wake(&finished_);
  };
  queue_->Submit(std::move(task)).IgnoreError();
}

}  // namespace chorus
