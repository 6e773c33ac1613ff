#include "chorus/runtime/device/worker.h"

#include <pthread.h>

#include <atomic>
#include <system_error>
#include <thread>

#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/wait.h"

namespace chorus {
namespace {

class ThreadWorker final : public Worker {
 public:
  explicit ThreadWorker(std::string name) : name_(std::move(name)) {}
  ~ThreadWorker() override {
    if (!inbox_->tasks.closed()) Stop();
  }

  void Submit(std::function<void()> task) override {
    ++inbox_->unfinished;
    if (!inbox_->tasks.Push(std::move(task))) return;
    Wake(inbox_.get());
    if (!claimed_.load() && !claimed_.exchange(true)) Start();
  }

  bool idle() const override { return inbox_->unfinished.load() == 0; }

  void Stop() override {
    inbox_->tasks.Close();
    Wake(inbox_.get());
    if (!claimed_.exchange(true)) return Serve(*inbox_);
    while (!started_.load()) std::this_thread::yield();
    if (thread_.get_id() == std::this_thread::get_id()) thread_.detach();
    if (thread_.joinable()) thread_.join();
  }

 private:
  // Shared with the thread, which outlives the worker if one of its own tasks stops it.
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

  void Start() {
    try {
      thread_ = std::thread([inbox = inbox_, name = name_.substr(0, 15)] {
        pthread_setname_np(pthread_self(), name.c_str());
        Serve(*inbox);
      });
    } catch (const std::system_error&) {
      // With no thread to be had, tasks are dropped, which fails their jobs.
      inbox_->tasks.Close();
      inbox_->tasks.Drain([](std::function<void()>&) {});
    }
    started_.store(true);
  }

  const std::string name_;
  const std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::atomic<bool> claimed_ = false;  // Someone has taken on starting the thread.
  std::atomic<bool> started_ = false;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Worker> MakeThreadWorker(const std::string& name) {
  return std::make_unique<ThreadWorker>(name);
}

}  // namespace chorus
