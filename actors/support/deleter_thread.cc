#include "chorus/actors/support/deleter_thread.h"

#include <unistd.h>

#include <memory>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/thread.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

std::atomic<DeleterThread*> current = nullptr;

}  // namespace

DeleterThread::DeleterThread() : process_(getpid()) {}

absl::StatusOr<DeleterThread*> DeleterThread::Get() {
  DeleterThread* present = current.load();
  if (present != nullptr && present->process_ == getpid()) return present;
  const std::shared_ptr<DeleterThread> fresh(new DeleterThread);
  CHORUS_ASSIGN_OR_RETURN(std::thread thread,
                          StartThread("chorus-deleter", [fresh] { fresh->Run(); }));
  thread.detach();
  if (current.compare_exchange_strong(present, fresh.get())) return fresh.get();
  // Another caller was first.
  fresh->deleters_.Close();
  Wake(&fresh->deleters_);
  return present;
}

bool DeleterThread::Flush(absl::Duration timeout) {
  const DeleterThread* const self = current.load();
  if (self == nullptr || self->process_ != getpid()) return true;
  const int64_t submitted = self->submitted_.load();
  return WaitUntil(&self->finished_, [&] { return self->finished_.load() >= submitted; }, timeout);
}

void DeleterThread::Submit(std::function<void()> deleter) {
  ++submitted_;
  deleters_.Push(std::move(deleter));
  Wake(&deleters_);
}

void DeleterThread::Run() {
  while (!deleters_.closed()) {
    WaitUntil(&deleters_, [&] { return !deleters_.empty() || deleters_.closed(); });
    deleters_.Drain([&](const std::function<void()>& deleter) {
      deleter();
      ++finished_;
      Wake(&finished_);
    });
  }
}

}  // namespace chorus
