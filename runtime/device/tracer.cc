#include "chorus/runtime/device/tracer.h"

#include <algorithm>
#include <chrono>

namespace chorus {

int64_t Tracer::Now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void Tracer::Start(int64_t max_spans) {
  spans_.Drain([](TraceSpan&) {});
  room_ = max_spans;
  enabled_ = true;
}

Trace Tracer::Stop() {
  enabled_ = false;
  Trace trace{.dropped = std::max<int64_t>(-room_.exchange(0), 0)};
  spans_.Drain([&](TraceSpan& span) { trace.spans.push_back(std::move(span)); });
  return trace;
}

void Tracer::Add(TraceSpan span) {
  if (enabled() && --room_ >= 0) spans_.Push(std::move(span));
}

void TrackRecorder::Begin(std::string_view category, std::string_view name, uint64_t request) {
  open_.push_back({track_, std::string(category), std::string(name), 0, 0, request});
  open_.back().begin_ns = Tracer::Now();
}

void TrackRecorder::End() {
  if (open_.empty()) return;
  open_.back().end_ns = Tracer::Now();
  tracer_.Add(std::move(open_.back()));
  open_.pop_back();
}

}  // namespace chorus
