#include "tests/support/pump.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <deque>
#include <new>
#include <stdexcept>
#include <utility>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

namespace chorus::testing {
namespace {

// A function on a stack of its own, which can pause. It is destroyed only while paused.
class Fiber {
 public:
  explicit Fiber(std::function<void()> endless_body) : body_(std::move(endless_body)) {
    stack_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
    if (stack_ == MAP_FAILED) throw std::bad_alloc();
    getcontext(&own_.context);
    own_.context.uc_stack = {.ss_sp = stack_, .ss_flags = 0, .ss_size = kStackBytes};
    own_.stack = stack_;
    own_.stack_bytes = kStackBytes;
    makecontext(&own_.context, Start, 0);
#ifdef __SANITIZE_THREAD__
    own_.sanitizer = __tsan_create_fiber(0);
#endif
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() {
#ifdef __SANITIZE_THREAD__
    __tsan_destroy_fiber(own_.sanitizer);
#endif
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(stack_, kStackBytes);
#endif
    munmap(stack_, kStackBytes);
  }

  void Resume() {
    starting = this;
    Switch(caller_, own_);
  }
  void Pause() { Switch(own_, caller_); }

 private:
  static constexpr size_t kStackBytes = 8 << 20;

  struct Side {
    ucontext_t context = {};
    const void* stack = nullptr;
    size_t stack_bytes = 0;
    void* sanitizer = nullptr;
  };

  static void Start() {
    Fiber& fiber = *starting;
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(nullptr, &fiber.caller_.stack, &fiber.caller_.stack_bytes);
#endif
    fiber.body_();
  }

  static void Switch(Side& from, Side& to) {
#ifdef __SANITIZE_THREAD__
    from.sanitizer = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(to.sanitizer, 0);
#endif
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_start_switch_fiber(&from.sanitizer, to.stack, to.stack_bytes);
#endif
    // Not swapcontext, which AddressSanitizer intercepts with a warning.
    volatile bool back = false;
    getcontext(&from.context);
    if (!back) {
      back = true;
      setcontext(&to.context);
    }
#ifdef __SANITIZE_ADDRESS__
    __sanitizer_finish_switch_fiber(from.sanitizer, &to.stack, &to.stack_bytes);
#endif
  }

  static inline thread_local Fiber* starting = nullptr;

  const std::function<void()> body_;
  void* stack_ = nullptr;
  Side own_;
  Side caller_;
};

}  // namespace

// Stands for a queue's thread, and like one it outlives a queue that its own task destroys.
class Pump::Thread final : WaitHook {
 public:
  absl::Status Submit(std::function<void()> task) {
    if (stopped_) return CancelledByShutdown();
    tasks_.push_back(std::move(task));
    return absl::OkStatus();
  }
  void Stop() { stopped_ = true; }

  bool idle() const { return tasks_.empty(); }
  bool running() const { return running_; }
  bool ended() const { return stopped_ && idle(); }
  bool runnable() const {
    return !running_ && !tasks_.empty() && (awaited_ == nullptr || (*awaited_)());
  }

  void Step() {
    if (fiber_ == nullptr) fiber_ = std::make_unique<Fiber>([this] { Serve(); });
    WaitHook* const outer = Exchange(this);
    running_ = true;
    fiber_->Resume();
    running_ = false;
    Exchange(outer);
  }

 private:
  [[noreturn]] void Serve() {
    while (true) {
      std::exchange(tasks_.front(), nullptr)();
      tasks_.pop_front();
      fiber_->Pause();
    }
  }

  void Suspend(absl::FunctionRef<bool()> ready) override {
    awaited_ = &ready;
    fiber_->Pause();
    awaited_ = nullptr;
  }

  bool SuspendOrTimeOut(absl::FunctionRef<bool()> ready) override {
    fiber_->Pause();
    return ready();
  }

  std::deque<std::function<void()>> tasks_;  // The front one may be under way.
  std::unique_ptr<Fiber> fiber_;
  const absl::FunctionRef<bool()>* awaited_ = nullptr;
  bool running_ = false;
  bool stopped_ = false;
};

class Pump::PumpedQueue final : public TaskQueue {
 public:
  explicit PumpedQueue(Pump& pump) : pump_(pump) { pump_.threads_.push_back(thread_); }
  ~PumpedQueue() override { Stop(); }

  absl::Status Submit(std::function<void()> task) override {
    return thread_->Submit(std::move(task));
  }
  bool idle() const override { return thread_->idle(); }
  void Stop() override {
    thread_->Stop();
    if (thread_->running()) return;
    for (size_t turn = 0; !idle() && pump_.Step(turn); ++turn) {
    }
    WaitUntil(this, [&] { return idle(); });
  }

 private:
  Pump& pump_;
  const std::shared_ptr<Thread> thread_ = std::make_shared<Thread>();
};

TaskQueueFactory Pump::queues() {
  return [this](const std::string& /*name*/) { return std::make_unique<PumpedQueue>(*this); };
}

std::vector<std::shared_ptr<Pump::Thread>> Pump::Runnable() const {
  std::vector<std::shared_ptr<Thread>> runnable;
  for (const std::shared_ptr<Thread>& thread : threads_) {
    if (thread->runnable()) runnable.push_back(thread);
  }
  return runnable;
}

bool Pump::Step(size_t choice) {
  std::erase_if(threads_, [](const std::shared_ptr<Thread>& thread) { return thread->ended(); });
  const std::vector<std::shared_ptr<Thread>> runnable = Runnable();
  if (runnable.empty()) return false;
  runnable[choice % runnable.size()]->Step();
  return true;
}

void PumpWhileWaiting::Suspend(absl::FunctionRef<bool()> ready) {
  for (size_t turn = 0; !ready(); ++turn) {
    if (!pump_.Step(turn) && !ready()) throw std::runtime_error("the pump is stuck");
  }
}

}  // namespace chorus::testing
