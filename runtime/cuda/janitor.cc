#include "chorus/runtime/cuda/janitor.h"

#include <utility>

#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {

void Janitor::Submit(Job job) {
  jobs_.Push(std::move(job));
  Wake(this);
}

void Janitor::Await() {
  // Set by the job's destruction, since a job is skipped if its context cannot be entered.
  std::atomic<bool> reached = false;
  std::shared_ptr<std::atomic<bool>> marker(&reached, [](std::atomic<bool>* flag) {
    flag->store(true);
    Wake(flag);
  });
  Submit([marker = std::move(marker)](const Driver&) {});
  WaitUntil(&reached, [&] { return reached.load(); });
}

void Janitor::Stop() {
  stopped_.store(true);
  Wake(this);
}

void Janitor::Run() {
  while (!stopped_.load() || !jobs_.empty()) {
    Step();
    WaitUntil(this, [&] { return !jobs_.empty() || stopped_.load(); });
  }
}

bool Janitor::Step() {
  if (jobs_.empty()) return false;
  jobs_.Drain([&](Job& job) { context_->Clean([&] { job(context_->driver()); }); });
  return true;
}

}  // namespace chorus::cuda
