#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "chorus/runtime/device/ids.h"
#include "chorus/runtime/device/news_queue.h"
#include "chorus/runtime/transfer/device_resources.h"

namespace chorus {

/// A job, with what decides its turn. Its `needs` and `follows` are ScheduledJobs too.
class ScheduledJob : public Job, public std::enable_shared_from_this<ScheduledJob> {
 public:
  explicit ScheduledJob(const char* name) : Job(name, EventRef(EventRef(), &event_)) {}

  bool ended() const { return state_ == State::kEnded; }
  /// Whether it is not brief after all. Asked once the jobs before it have ended.
  virtual bool HasCopyToMake() const { return false; }
  /// Has a job that `may_yield` look at `yield_wanted`.
  virtual void WakeToYield() {}
  void AfterYield() final { on_yield_(); }

  ClientId client = kNoClient;
  int priority = 0;
  /// Compute, upload or download. With none, the job ends as soon as those before it have.
  std::optional<StreamKind> stream;
  /// It takes microseconds and never blocks.
  bool brief = false;
  /// An execution that keeps the one order.
  bool ordered = false;
  /// When its turn comes and the stream is free, it is announced and then held.
  bool gated = false;
  /// It waits for Scheduler::Proceed().
  bool held = false;
  /// It uses the replica's infeed or outfeed.
  bool on_feeds = false;
  /// While it waits for an item, it gives up the stream if the scheduler has set `yield_wanted`.
  bool may_yield = false;
  std::atomic<bool> yield_wanted = false;

 private:
  friend class Scheduler;

  //   kExamining ─┬─▶ kParked   until the job that it is parked on moves, or
  //       ▲       ├─▶ kHeld     until Proceed(), and then back to kExamining
  //       │       ├─▶ kReady ─▶ kOffered ─▶ kEnded
  //       │       └─▶ kEnded       │
  //       └────────────────────────┘ when recalled, or when it yields
  enum class State : uint8_t { kExamining, kParked, kHeld, kReady, kOffered, kEnded };
  // A job's neighbours in a list of executions that must start in order.
  struct Link {
    ScheduledJob* earlier = nullptr;
    ScheduledJob* later = nullptr;
  };

  // `event` points here without owning it, since nothing keeps the event without the job.
  Event event_;
  State state_ = State::kExamining;
  // Whether the scheduler has heard that its event is recorded, and has asked to hear.
  bool recorded_ = false;
  bool watched_ = false;
  // Its place among the ready jobs of its priority: the turn, and then the order of arrival.
  int64_t turn_ = 0;
  int64_t arrival_ = 0;
  ScheduledJob* parked_on_ = nullptr;
  std::vector<ScheduledJob*> parked_here_;
  std::function<void()> on_yield_;
  Link of_client_;
  Link in_order_;
};

/// Decides when each of a device's jobs goes to its stream. It belongs to the device's actor.
///
/// A job waits here, holding no stream, until nothing can block it there. An execution also follows
/// its client's earlier ones, and an ordered one all earlier ordered ones. Among the ready jobs the
/// highest priority goes first, and clients take turns.
///
/// A stream is offered a few jobs ahead, so that it never waits for the actor between two. Those
/// that have not started are recalled when a better one comes, or one of them is cancelled.
///
/// A job that may yield has the stream alone, and is asked to yield when another is ready. It then
/// takes its next turn behind that one. It keeps the feeds from its first offer until it ends.
class Scheduler {
 public:
  /// `wake` has the owner call Collect(), and is called on any thread.
  explicit Scheduler(std::function<void()> wake);
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// For a device that has no other job. Runs a brief job to its end on this thread, unless it must
  /// wait for something; it is then to be added as usual.
  static bool TryRunAlone(const JobRef& job, DeviceResources& device);
  /// The caller keeps a job alive until it has ended.
  void Add(ScheduledJob& job);
  /// Adds a job that ends when someone else completes its event.
  void AddExternal(ScheduledJob& job);
  void Proceed(ScheduledJob& job);
  /// Ends the job at once, unless it has started.
  void Cancel(ScheduledJob& job, const absl::Status& cause);

  /// Hears how far the streams have come.
  void Collect();
  /// Gives the streams what is ready, and runs brief jobs where it can.
  void Dispatch(DeviceResources& device);

  /// The executions that are on the compute stream.
  const std::deque<ScheduledJob*>& executing() const { return queues_[0].offered; }

  /// For the owner to take: the jobs that have ended, in that order, and the gated jobs that could
  /// now start.
  std::vector<std::shared_ptr<ScheduledJob>> ended;
  std::vector<RequestId> announced;

 private:
  using State = ScheduledJob::State;
  static constexpr int kQueues = 3;

  struct GoesFirst {
    bool operator()(const ScheduledJob* a, const ScheduledJob* b) const;
  };
  struct Queue {
    std::set<ScheduledJob*, GoesFirst> ready;
    std::deque<ScheduledJob*> offered;
    /// The latest turn that has been served. A client that arrives joins the next.
    int64_t turn = 0;
    bool overtaken = false;
  };
  struct ClientState {
    int64_t jobs = 0;
    std::array<int64_t, kQueues> last_turn = {};
    ScheduledJob* last_execution = nullptr;
  };
  // Shared with the threads that complete events.
  using Progress = NewsQueue<std::shared_ptr<ScheduledJob>>;

  Queue& QueueOf(const ScheduledJob& job) { return queues_[static_cast<int>(*job.stream)]; }
  ScheduledJob* Blocker(const ScheduledJob& job) const;
  void Reexamine(ScheduledJob& job);
  void ReleaseParked(ScheduledJob& job);
  void ExamineAll();
  void Examine(ScheduledJob& job);
  void MakeReady(ScheduledJob& job);
  bool OfferNext(Queue& queue, Stream& stream, bool asynchronous);
  void TakeBackYielded(ScheduledJob& job);
  bool ResumeYielded();
  void Watch(ScheduledJob& job, Event::Stage stage);
  void Recall(Queue& queue);
  void Retire(ScheduledJob& job);

  const std::shared_ptr<Progress> progress_ = std::make_shared<Progress>();
  std::array<Queue, kQueues> queues_;
  std::vector<ScheduledJob*> examining_;
  absl::flat_hash_map<ClientId, ClientState> clients_;
  ScheduledJob* last_ordered_ = nullptr;
  ScheduledJob* feed_keeper_ = nullptr;
  // Whether that has yielded, and is held until another job has had its chance.
  bool keeper_yielded_ = false;
  int64_t arrivals_ = 0;
  std::optional<int> highest_priority_;
};

}  // namespace chorus
