#include "chorus/runtime/cuda/cuda_fence.h"

#include <utility>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/cuda/backoff.h"
#include "chorus/runtime/cuda/poller.h"

namespace chorus::cuda {

absl::StatusOr<std::shared_ptr<CudaFence>> CudaFence::Record(std::shared_ptr<Context> context,
                                                             std::shared_ptr<Poller> poller,
                                                             CUstream stream, uint64_t position) {
  const Driver& driver = context->driver();
  CUevent event = nullptr;
  CHORUS_RETURN_IF_ERROR(
      context->Check(driver.EventCreate(&event, CU_EVENT_DISABLE_TIMING), "creating an event"));
  std::shared_ptr<CudaFence> fence(
      new CudaFence(std::move(context), std::move(poller), event, stream, position));
  CHORUS_RETURN_IF_ERROR(
      fence->context_->Check(driver.EventRecord(event, stream), "recording an event"));
  return fence;
}

CudaFence::CudaFence(std::shared_ptr<Context> context, std::shared_ptr<Poller> poller,
                     CUevent event, CUstream stream, uint64_t position)
    : context_(std::move(context)),
      poller_(std::move(poller)),
      event_(event),
      stream_(stream),
      position_(position) {}

CudaFence::~CudaFence() {
  context_->Clean([&] { context_->driver().EventDestroy(event_); });
}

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
  const State state = Query();
  if (state == State::kPending) return false;
  State pending = State::kPending;
  state_.compare_exchange_strong(pending, state);
  return true;
}

absl::Status CudaFence::status() const {
  return state_.load() == State::kFailed ? context_->health() : absl::OkStatus();
}

CudaFence::State CudaFence::Query() {
  State state = State::kFailed;
  context_->Clean([&] {
    const Driver& driver = context_->driver();
    CUresult result = driver.EventQuery(event_);
    if (result == CUDA_ERROR_NOT_READY) {
      state = State::kPending;
      return;
    }
    // After any other error the commands may still be running, and their memory still in use.
    if (result != CUDA_SUCCESS && !IsSticky(result)) result = driver.EventSynchronize(event_);
    if (result == CUDA_SUCCESS) {
      state = State::kReached;
    } else {
      context_->Lose(driver.ToStatus(result, "queued work")).IgnoreError();
    }
  });
  return state;
}

}  // namespace chorus::cuda
