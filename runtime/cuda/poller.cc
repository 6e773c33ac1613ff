#include "chorus/runtime/cuda/poller.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/device/wait.h"

namespace chorus::cuda {

namespace {

// Whether a poller is running or destroying callbacks on this thread.
thread_local bool in_callback = false;

}  // namespace

void Poller::Watch(std::shared_ptr<CudaFence> fence, Callback callback) {
  inbox_.Push({std::move(fence), std::move(callback)});
  Wake(this);
}

void Poller::Flush() {
  if (in_callback) return;
  std::atomic<bool> flushed = false;
  Watch(nullptr, [flag = &flushed](const absl::Status&) {
    flag->store(true);
    Wake(flag);
  });
  WaitUntil(&flushed, [&] { return flushed.load(); });
}

void Poller::Stop() {
  stopped_.store(true);
  Wake(this);
}

void Poller::Run() {
  Backoff backoff;
  while (!stopped() || !streams_.empty() || !inbox_.empty()) {
    if (PollStreams()) backoff.Reset();
    if (streams_.empty()) {
      WaitUntil(this, [&] { return !inbox_.empty() || stopped(); });
      backoff.Reset();
    } else if (WaitUntil(this, [&] { return !inbox_.empty(); }, backoff.Next())) {
      backoff.Reset();
    }
  }
}

bool Poller::PollStreams() {
  std::vector<Callback> flushes;
  inbox_.Drain([&](Watched& watched) {
    if (watched.fence == nullptr) return flushes.push_back(std::move(watched.callback));
    const CudaFence& fence = *watched.fence;
    streams_[fence.stream()].emplace(fence.position(), std::move(watched));
  });
  std::vector<Watched> due;
  for (auto stream = streams_.begin(); stream != streams_.end();) {
    auto& pending = stream->second;
    while (!pending.empty() && pending.begin()->second.fence->Poll()) {
      due.push_back(std::move(pending.extract(pending.begin()).mapped()));
    }
    stream = pending.empty() ? streams_.erase(stream) : std::next(stream);
  }
  // The order of recording, unlike that of the streams' addresses, is the same in every run.
  std::ranges::stable_sort(due, {}, [](const Watched& w) { return w.fence->position(); });
  const bool nested = std::exchange(in_callback, true);
  for (Watched& watched : due) std::exchange(watched.callback, nullptr)(watched.fence->status());
  const bool progressed = !due.empty();
  due.clear();
  in_callback = nested;
  for (const Callback& flushed : flushes) flushed(absl::OkStatus());
  return progressed;
}

}  // namespace chorus::cuda
