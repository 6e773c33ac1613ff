#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/cuda/context.h"

namespace chorus::cuda {

/// A CUDA event that is recorded once, so a wait can never see another recording. It fails only
/// when its device is lost. Safe on any thread.
class RecordedEvent {
 public:
  /// The stream's context is current.
  static absl::StatusOr<std::shared_ptr<RecordedEvent>> Record(std::shared_ptr<Context> context,
                                                               CUstream stream);
  ~RecordedEvent();

  /// Asks the driver, unless the answer is already known, whether the commands have ended.
  bool Poll();
  /// OK until Poll() has found a failure.
  absl::Status status() const;

  const Context& context() const { return *context_; }
  CUevent handle() const { return handle_; }

 private:
  enum class State : uint8_t { kPending, kReached, kFailed };

  RecordedEvent(std::shared_ptr<Context> context, CUevent handle)
      : context_(std::move(context)), handle_(handle) {}
  State Query();

  const std::shared_ptr<Context> context_;
  const CUevent handle_;
  std::atomic<State> state_ = State::kPending;
};

}  // namespace chorus::cuda
