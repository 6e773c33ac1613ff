#include "chorus/runtime/cuda/recorded_event.h"

#include <utility>

#include "chorus/runtime/core/status.h"

namespace chorus::cuda {

absl::StatusOr<std::shared_ptr<RecordedEvent>> RecordedEvent::Record(
    std::shared_ptr<Context> context, CUstream stream) {
  const Driver& driver = context->driver();
  CUevent handle = nullptr;
  CHORUS_RETURN_IF_ERROR(
      context->Check(driver.EventCreate(&handle, CU_EVENT_DISABLE_TIMING), "creating an event"));
  std::shared_ptr<RecordedEvent> event(new RecordedEvent(std::move(context), handle));
  CHORUS_RETURN_IF_ERROR(
      event->context_->Check(driver.EventRecord(handle, stream), "recording an event"));
  return event;
}

RecordedEvent::~RecordedEvent() {
  context_->Clean([&] { context_->driver().EventDestroy(handle_); });
}

bool RecordedEvent::Poll() {
  State known = state_.load();
  if (known != State::kPending) return true;
  const State found = Query();
  state_.compare_exchange_strong(known, found);
  return found != State::kPending;
}

absl::Status RecordedEvent::status() const {
  return state_.load() == State::kFailed ? context_->health() : absl::OkStatus();
}

RecordedEvent::State RecordedEvent::Query() {
  State state = State::kFailed;
  context_->Clean([&] {
    const Driver& driver = context_->driver();
    CUresult result = driver.EventQuery(handle_);
    if (result == CUDA_ERROR_NOT_READY) {
      state = State::kPending;
      return;
    }
    // After any other error the commands may still be running, and their memory still in use.
    if (result != CUDA_SUCCESS && !IsSticky(result)) result = driver.EventSynchronize(handle_);
    if (result == CUDA_SUCCESS) {
      state = State::kReached;
    } else {
      context_->Lose(driver.ToStatus(result, "queued work")).IgnoreError();
    }
  });
  return state;
}

}  // namespace chorus::cuda
