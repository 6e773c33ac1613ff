#include "chorus/runtime/device/task_thread.h"

#include <vector>

#include "chorus/runtime/device/wait.h"

namespace chorus {

absl::Status TaskThread::RunInterruptibly(Cancellation& cancellation,
                                          absl::FunctionRef<absl::Status()> work) {
  void* expected = nullptr;
  if (!running_.compare_exchange_strong(expected, &cancellation)) return CancelledByShutdown();
  absl::Status status = work();
  expected = &cancellation;
  if (!running_.compare_exchange_strong(expected, nullptr))
    WaitUntil(&interrupted_, [&] { return interrupted_.load(); });
  return status;
}

void TaskThread::EndWork() {
  const void* const channel = &unfinished_work_;
  if (--unfinished_work_ == 0) Wake(channel);
}

void TaskThread::Interrupt() {
  void* const running = running_.exchange(this);
  if (running == this) return;
  if (running != nullptr) static_cast<Cancellation*>(running)->Cancel(CancelledByShutdown());
  interrupted_ = true;
  Wake(&interrupted_);
}

void TaskThread::Stop() {
  if (stopping_.exchange(true)) return WaitUntil(&stopped_, [&] { return stopped_.load(); });
  Interrupt();
  queue_->Stop();
  WaitUntil(&unfinished_work_, [&] { return unfinished_work_.load() == 0; });
  stopped_ = true;
  Wake(&stopped_);
}

std::shared_ptr<TaskThread> ThreadGroup::Make(const std::string& name) {
  auto thread = std::make_shared<TaskThread>(factory_(name));
  if (!threads_.Push(thread)) thread->Stop();
  return thread;
}

void ThreadGroup::Stop() {
  threads_.Close();
  std::vector<std::shared_ptr<TaskThread>> alive;
  threads_.Drain([&](const std::weak_ptr<TaskThread>& entry) {
    if (std::shared_ptr<TaskThread> thread = entry.lock()) alive.push_back(std::move(thread));
  });
  // One thread's task may be waiting for another's, so all are interrupted before any is joined.
  for (const std::shared_ptr<TaskThread>& thread : alive) thread->Interrupt();
  for (const std::shared_ptr<TaskThread>& thread : alive) thread->Stop();
}

}  // namespace chorus
