#include "chorus/runtime/device/task_queue.h"

#include <atomic>
#include <system_error>
#include <thread>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/core/thread.h"
#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

class ThreadQueue final : public TaskQueue {
 public:
  explicit ThreadQueue(std::string name) : name_(std::move(name)) {}
  ~ThreadQueue() override {
    if (!inbox_->tasks.closed()) Stop();
  }

  absl::Status Submit(std::function<void()> task) override {
    if (phase_.load() != Phase::kStarted) CHORUS_RETURN_IF_ERROR(Start());
    ++inbox_->unfinished;
    if (!inbox_->tasks.Push(std::move(task))) {
      --inbox_->unfinished;
      return CancelledByShutdown();
    }
    Wake(inbox_.get());
    return absl::OkStatus();
  }

  bool idle() const override { return inbox_->unfinished.load() == 0; }

  void Stop() override {
    inbox_->tasks.Close();
    Wake(inbox_.get());
    if (ClaimStart()) phase_ = Phase::kStarted;
    if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
    if (thread_.joinable()) thread_.join();
  }

 private:
  enum class Phase : uint8_t { kNew, kStarting, kStarted };

  // Shared with the thread, which outlives the queue if one of its own tasks stops it.
  struct Inbox {
    MpscQueue<std::function<void()>> tasks;
    std::atomic<int64_t> unfinished = 0;
  };

  static void Serve(Inbox& inbox) {
    while (!inbox.tasks.closed() || !inbox.tasks.empty()) {
      WaitUntil(&inbox, [&] { return !inbox.tasks.empty() || inbox.tasks.closed(); });
      inbox.tasks.Drain([&](std::function<void()>& task) {
        task();
        --inbox.unfinished;
      });
    }
  }

  // True for the caller who must now move on from kStarting, and false once another has started.
  bool ClaimStart() {
    for (Phase seen = Phase::kNew; !phase_.compare_exchange_weak(seen, Phase::kStarting);
         seen = Phase::kNew) {
      if (seen == Phase::kStarted) return false;
      std::this_thread::yield();
    }
    return true;
  }

  // After a failure the next task tries again.
  absl::Status Start() {
    if (!ClaimStart()) return absl::OkStatus();
    absl::StatusOr<std::thread> thread = StartThread(name_, [inbox = inbox_] { Serve(*inbox); });
    if (thread.ok()) thread_.swap(*thread);
    phase_ = thread.ok() ? Phase::kStarted : Phase::kNew;
    return thread.status();
  }

  const std::string name_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::atomic<Phase> phase_ = Phase::kNew;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<TaskQueue> MakeThreadQueue(const std::string& name) {
  return std::make_unique<ThreadQueue>(name);
}

}  // namespace chorus
