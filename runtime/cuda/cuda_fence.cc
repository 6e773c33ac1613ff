#include "chorus/runtime/cuda/cuda_fence.h"

#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/cuda/poller.h"

namespace chorus::cuda {

CudaFence::CudaFence(std::shared_ptr<RecordedEvent> event, std::vector<Premise> premises,
                     std::shared_ptr<Poller> poller, CUstream stream, uint64_t position)
    : event_(std::move(event)),
      premises_(std::move(premises)),
      poller_(std::move(poller)),
      stream_(stream),
      position_(position) {}

absl::Status CudaFence::Wait() {
  PollUntil([&] { return Poll(); });
  return status();
}

void CudaFence::OnDone(std::function<void(absl::Status)> callback) {
  // The poller stops only after every queue is gone, and then every fence has been reached.
  if (done() || (poller_->stopped() && Poll())) return callback(status());
  poller_->Watch(shared_from_this(), std::move(callback));
}

bool CudaFence::Poll() {
  if (done()) return true;
  if (!event_->Poll()) return false;
  int held = 0;
  while (held < std::ssize(premises_) && premises_[held].check().ok()) ++held;
  int pending = kPending;
  outcome_.compare_exchange_strong(pending, held);
  return true;
}

absl::Status CudaFence::status() const {
  CHORUS_RETURN_IF_ERROR(event_->status());
  const int held = outcome_.load();
  return held < std::ssize(premises_) ? premises_[held].check() : absl::OkStatus();
}

}  // namespace chorus::cuda
