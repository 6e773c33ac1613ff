#include "chorus/runtime/cuda/deferred_deleter.h"

#include <atomic>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/launch_window.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {

absl::Status DeferredDeleter::Start() {
  return queue_->Submit([] {});
}

void DeferredDeleter::Submit(Job job) {
  auto task = [context = context_, job = std::move(job)] {
    const DeviceWait wait(*context);
    context->Clean([&] { job(context->driver()); });
  };
  queue_->Submit(std::move(task)).IgnoreError();
}

absl::Status DeferredDeleter::Flush() {
  std::atomic<bool> flushed = false;
  CHORUS_RETURN_IF_ERROR(queue_->Submit([flag = &flushed] {
    flag->store(true);
    Wake(flag);
  }));
  WaitUntil(&flushed, [&] { return flushed.load(); });
  return absl::OkStatus();
}

}  // namespace chorus::cuda
