#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "chorus/runtime/cuda/recorded_event.h"
#include "chorus/runtime/device/command_queue.h"

namespace chorus::cuda {

class Poller;

/// Something outside a GPU that its commands rely on. When another GPU is lost, or NCCL is aborted,
/// the commands that wait for it go on with whatever data there is, and the driver reports nothing.
struct Premise {
  /// A premise implies those of the same source at earlier positions.
  const void* source;
  uint64_t position;
  /// Called on any thread, once the commands have ended. A failure is permanent.
  std::function<absl::Status()> check;
};

/// A point in a stream. It fails if its device is lost, or if one of its premises does.
class CudaFence final : public Fence, public std::enable_shared_from_this<CudaFence> {
 public:
  /// `position` grows along `stream`.
  CudaFence(std::shared_ptr<RecordedEvent> event, std::vector<Premise> premises,
            std::shared_ptr<Poller> poller, CUstream stream, uint64_t position);

  absl::Status Wait() override;
  void OnDone(std::function<void(absl::Status)> callback) override;

  /// Whether the commands have ended, which it asks the driver unless it knows.
  bool Poll();
  bool done() const { return outcome_.load(std::memory_order_acquire) != kPending; }
  /// Once done().
  absl::Status status() const;

  const std::shared_ptr<RecordedEvent>& event() const { return event_; }
  const std::vector<Premise>& premises() const { return premises_; }
  CUstream stream() const { return stream_; }
  uint64_t position() const { return position_; }

 private:
  static constexpr int kPending = -1;

  const std::shared_ptr<RecordedEvent> event_;
  const std::vector<Premise> premises_;
  const std::shared_ptr<Poller> poller_;
  const CUstream stream_;
  const uint64_t position_;
  /// How many premises held, up to the first that did not.
  std::atomic<int> outcome_ = kPending;
};

}  // namespace chorus::cuda
