#include "demo/common/interrupts.h"

#include <pthread.h>

#include <cstdlib>
#include <system_error>

#include "chorus/runtime/core/status.h"

namespace chorus::cli {

absl::StatusOr<std::unique_ptr<Interrupts>> Interrupts::Watch() try {
  std::unique_ptr<Interrupts> self(new Interrupts);
  self->watcher_ = std::thread(&Interrupts::Run, self.get());
  return self;
} catch (const std::system_error& error) {
  return ResourceExhausted("cannot start the thread that watches for signals: ", error.what());
}

Interrupts::Interrupts() {
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals_, &earlier_mask_);
}

Interrupts::~Interrupts() {
  if (watcher_.joinable()) {
    {
      const std::lock_guard lock(mutex_);
      finished_ = true;
      pthread_kill(watcher_.native_handle(), SIGINT);
    }
    watcher_.join();
  }
  pthread_sigmask(SIG_SETMASK, &earlier_mask_, nullptr);
}

void Interrupts::OnFirst(std::function<void()> handler) {
  const std::lock_guard lock(mutex_);
  handler_ = std::move(handler);
  if (interrupted_ && handler_) handler_();
}

bool Interrupts::interrupted() const {
  const std::lock_guard lock(mutex_);
  return interrupted_;
}

void Interrupts::Run() {
  for (int signal = 0; sigwait(&signals_, &signal) == 0;) {
    const std::lock_guard lock(mutex_);
    if (finished_) return;
    if (std::exchange(interrupted_, true)) std::_Exit(1);
    if (handler_) handler_();
  }
}

}  // namespace chorus::cli
