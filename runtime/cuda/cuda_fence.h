#pragma once

#include <absl/status/statusor.h>

#include <atomic>
#include <cstdint>
#include <memory>

#include "chorus/runtime/cuda/context.h"
#include "chorus/runtime/device/command_queue.h"

namespace chorus::cuda {

class Poller;

/// A CUDA event that is recorded once, so a wait can never see another recording.
/// It fails only when its device is lost.
class CudaFence final : public Fence, public std::enable_shared_from_this<CudaFence> {
 public:
  /// Records a fence on `stream`, whose context is current. `position` grows along the stream.
  static absl::StatusOr<std::shared_ptr<CudaFence>> Record(std::shared_ptr<Context> context,
                                                           std::shared_ptr<Poller> poller,
                                                           CUstream stream, uint64_t position);
  ~CudaFence() override;

  absl::Status Wait() override;
  void OnDone(std::function<void(absl::Status)> callback) override;

  /// Asks the driver, unless the answer is already known, whether the commands have ended.
  bool Poll();
  bool done() const { return state_.load(std::memory_order_acquire) != State::kPending; }
  /// OK while pending.
  absl::Status status() const;

  CUevent event() const { return event_; }
  CUstream stream() const { return stream_; }
  uint64_t position() const { return position_; }

 private:
  enum class State : uint8_t { kPending, kReached, kFailed };

  CudaFence(std::shared_ptr<Context> context, std::shared_ptr<Poller> poller, CUevent event,
            CUstream stream, uint64_t position);
  State Query();

  const std::shared_ptr<Context> context_;
  const std::shared_ptr<Poller> poller_;
  const CUevent event_;
  const CUstream stream_;
  const uint64_t position_;
  std::atomic<State> state_ = State::kPending;
};

}  // namespace chorus::cuda
