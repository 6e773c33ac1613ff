#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "chorus/runtime/device/cancellation.h"
#include "chorus/runtime/device/event.h"

namespace chorus {

class Job;
using JobRef = std::shared_ptr<Job>;

/// One request, made of a job on each replica that it touches. Safe on any thread.
///
/// It ends exactly once: when it is cancelled or refused before admission, or else when its last
/// job ends. The first job to fail cancels the others with its cause.
class Operation {
 public:
  virtual ~Operation() = default;

  /// Commits to running. False if the operation has already ended.
  bool Admit();
  /// Hands over all of an admitted operation's jobs, before any is started.
  void Publish(std::span<const JobRef> jobs);

  /// Ends jobs that have not started, and asks the others to stop.
  void Cancel(absl::Status cause);

  const Cancellation& cancellation() const { return cancellation_; }
  Event& ended() { return ended_; }
  /// Whether a published job that has not ended satisfies `predicate`.
  bool AnyJob(absl::FunctionRef<bool(const Job&)> predicate) const;
  bool published() const { return (state_.load() & kPublished) != 0; }

  /// Ties the operation's spans together in a trace.
  uint64_t number = 0;

 protected:
  /// Called once, after the jobs have released their memory and before ended() is done.
  virtual void OnEnd(const absl::Status& /*status*/) {}

 private:
  friend class Job;
  enum : uint8_t { kAdmitted = 1, kPublished = 2, kCancelled = 4 };

  void AbandonJobs();
  void JobEnded();
  void End(const absl::Status& status);

  std::atomic<uint8_t> state_ = 0;
  std::atomic<bool> failed_ = false;
  std::atomic<int> unfinished_ = 0;
  Cancellation cancellation_;
  Event ended_;
  absl::InlinedVector<std::weak_ptr<Job>, 2> jobs_;
};
using OperationRef = std::shared_ptr<Operation>;

/// A device's streams. A job on kNone only waits for its dependencies to be done.
enum class Lane : uint8_t { kCompute, kUpload, kDownload, kInfeed, kOutfeed, kNone };

/// One replica's share of an operation. It always ends: dropping one that has not run fails it.
class Job {
 public:
  /// Issues the job's commands. What it captures is held until they have ended.
  using Work = std::function<absl::Status(CommandQueue&)>;

  /// `name` is a constant.
  Job(OperationRef operation, int replica, Lane lane, const char* name)
      : operation(std::move(operation)), replica(replica), lane(lane), name(name) {}
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  /// True for exactly one caller, who must then call End().
  bool Claim() { return !claimed_.exchange(true); }
  bool claimed() const { return claimed_.load(); }
  /// Releases the work, then completes the event.
  void End(absl::Status status);
  /// Runs the epilogue, unless it has run.
  void Conclude(const absl::Status& status) {
    if (epilogue) std::exchange(epilogue, nullptr)(status);
  }
  /// The first failure among `needs` that are done.
  absl::Status InheritedFailure() const;

  const OperationRef operation;
  const EventRef event = std::make_shared<Event>();
  const int replica;
  const Lane lane;
  const char* const name;

  // Set before the job is published.
  Work work;
  /// Events to wait for, whose failure is this job's too.
  absl::InlinedVector<EventRef, 2> needs;
  /// Events to wait for, whatever their status.
  absl::InlinedVector<EventRef, 1> follows;
  /// Runs on the stream in the job's turn, with its status so far, even if it was abandoned.
  std::function<void(const absl::Status&)> epilogue;
  /// The work takes microseconds and never blocks.
  bool brief = false;

 private:
  std::atomic<bool> claimed_ = false;
};

}  // namespace chorus
