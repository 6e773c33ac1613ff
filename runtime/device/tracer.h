#pragma once

#include <atomic>
#include <string>
#include <string_view>
#include <vector>

#include "chorus/runtime/device/mpsc_queue.h"
#include "chorus/runtime/device/step_observer.h"
#include "chorus/runtime/device/trace.h"

namespace chorus {

/// Collects spans from any thread. One thread at a time starts and stops it.
class Tracer {
 public:
  static int64_t Now();

  bool enabled() const { return enabled_.load(std::memory_order_relaxed); }
  void Start(int64_t max_spans);
  Trace Stop();
  void Add(TraceSpan span);

 private:
  std::atomic<bool> enabled_ = false;
  std::atomic<int64_t> room_ = 0;
  MpscQueue<TraceSpan> spans_;
};

/// Turns one thread's nested steps into spans on a track. Those still open end with it.
class TrackRecorder final : public StepObserver {
 public:
  TrackRecorder(Tracer& tracer, const std::string& track) : tracer_(tracer), track_(track) {}
  TrackRecorder(const TrackRecorder&) = delete;
  TrackRecorder& operator=(const TrackRecorder&) = delete;
  ~TrackRecorder() {
    while (!open_.empty()) End();
  }

  void Begin(std::string_view category, std::string_view name) override {
    Begin(category, name, 0);
  }
  void Begin(std::string_view category, std::string_view name, uint64_t request);
  void Describe(const StepWork& work) override { open_.back().work = work; }
  void End() override;

 private:
  Tracer& tracer_;
  const std::string& track_;
  std::vector<TraceSpan> open_;
};

}  // namespace chorus
