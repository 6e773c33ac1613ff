#include "chorus/actors/support/scheduler.h"

#include <absl/time/time.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <caf/logger.hpp>
#include <caf/policy/work_stealing.hpp>
#include <caf/scheduler/coordinator.hpp>
#include <cerrno>
#include <ctime>
#include <span>
#include <system_error>
#include <thread>
#include <utility>

#include "chorus/actors/support/caf_internals.h"
#include "chorus/runtime/core/thread.h"

namespace chorus {
namespace {

using Job = caf::resumable;

constexpr caf::timespan kDefaultTick = std::chrono::milliseconds(2);
constexpr absl::Duration kShortestTick = absl::Microseconds(50);
// Starting a watch costs a wake-up, so it outlasts the gaps between a client's requests.
constexpr int kQuietTicks = 5;
// A worker with plenty of its own to do serves the shared queue this often.
constexpr unsigned kTurnsPerSharedJob = 16;

thread_local bool yield_wanted = false;

enum class Watch : uint8_t { kOff, kWanted, kOn };
enum class Rest : uint8_t { kAwake, kAsleep, kWatching };

// Where one worker sleeps. WaitUntil does not suit: it polls before every tick, and its channels
// share futexes, so that a busy runtime would wake idle workers thousands of times a second.
class Semaphore {
 public:
  Semaphore() { sem_init(&posts_, /*pshared=*/0, 0); }
  Semaphore(const Semaphore&) = delete;
  Semaphore& operator=(const Semaphore&) = delete;
  ~Semaphore() { sem_destroy(&posts_); }

  void Post() { sem_post(&posts_); }
  /// Takes one post, which may be an old one, or returns false after `timeout`.
  bool Await(absl::Duration timeout) {
    timespec time = {};
    clock_gettime(CLOCK_MONOTONIC, &time);
    time = absl::ToTimespec(absl::DurationFromTimespec(time) + std::min(timeout, absl::Hours(24)));
    while (sem_clockwait(&posts_, CLOCK_MONOTONIC, &time) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

 private:
  sem_t posts_;
};

// No job is overlooked because each side writes before it reads, all in sequential consistency. One
// queues a job and then looks at who rests or watches; the other announces that it rests or has
// stopped watching, and then looks at the queues.
class Policy : public caf::policy::work_stealing {
 public:
  using Coordinator = caf::scheduler::coordinator<Policy>;
  using Worker = caf::scheduler::worker<Policy>;

  struct coordinator_data {
    explicit coordinator_data(caf::scheduler::abstract_coordinator* coordinator)
        : tick(std::max(
              kShortestTick,
              absl::FromChrono(caf::get_or(
                  coordinator->config(), "work-stealing.relaxed-sleep-duration", kDefaultTick)))) {}

    const absl::Duration tick;
    queue_type shared;
    std::atomic<Watch> watch = Watch::kOff;
  };

  struct worker_data : work_stealing::worker_data {
    explicit worker_data(caf::scheduler::abstract_coordinator* coordinator)
        : work_stealing::worker_data(coordinator) {}
    worker_data(const worker_data& other) : work_stealing::worker_data(other) {}

    std::atomic<Rest> rest = Rest::kAwake;
    /// Each tick sets it, and the worker clears it when it empties its queue.
    std::atomic<bool> overdue = false;
    unsigned turns = 0;
    Semaphore wakeups;
  };

  static void central_enqueue(Coordinator* all, Job* job) {
    all->data().shared.append(job);
    RouseOne(*all);
  }

  static void external_enqueue(Worker* worker, Job* job) {
    worker->data().queue.append(job);
    Rouse(*worker);
    AskForWatch(*worker->parent());
  }

  static void internal_enqueue(Worker* self, Job* job) {
    self->data().queue.prepend(job);
    AskForWatch(*self->parent());
  }

  static void resume_job_later(Worker* self, Job* job) {
    self->data().queue.append(job);
    AskForWatch(*self->parent());
  }

  // CAF's loop notes which actor each thread is running, for its log, and that costs more than most
  // handlers do. So when nothing is logged, ordinary actors are run here.
  Job* dequeue(Worker* self) {
    if (self->system().logger().verbosity() != CAF_LOG_LEVEL_QUIET) return Next(self);
    caf::logger::set_current_actor_system(nullptr);
    while (true) {
      Job* const job = Next(self);
      if (job->subtype() != Job::scheduled_actor) return job;
      if (job->resume(self, self->max_throughput()) == Job::resume_later) {
        resume_job_later(self, job);
      } else {
        intrusive_ptr_release(job);
      }
    }
  }

  template <class Function>
  static void foreach_central_resumable(Coordinator* all, Function function) {
    while (Job* job = all->data().shared.take_head()) function(job);
  }

 private:
  Job* Next(Worker* self) {
    if (Job* job = Take(*self)) return job;
    if (std::exchange(yield_wanted, false)) std::this_thread::yield();
    Job* job = Poll(*self);
    while (job == nullptr) job = Sleep(*self);
    // This worker may have been roused for a duty that it is now too busy for.
    Coordinator& all = *self->parent();
    if (!all.data().shared.empty() || all.data().watch.load() == Watch::kWanted) RouseOne(all);
    return job;
  }

  // False if the worker was awake.
  static bool Rouse(Worker& worker) {
    if (worker.data().rest.exchange(Rest::kAwake) == Rest::kAwake) return false;
    worker.data().wakeups.Post();
    return true;
  }

  // The first sleeper has the warmest cache. The watcher is left for last.
  static void RouseOne(Coordinator& all) {
    for (const Rest wanted : {Rest::kAsleep, Rest::kWatching}) {
      for (size_t i = 0; i < all.num_workers(); ++i) {
        Worker& worker = *all.worker_by_id(i);
        const Rest rest = worker.data().rest.load();
        // On the second round any sleeper will do, since the watch may have ended meanwhile.
        if ((rest == Rest::kAsleep || rest == wanted) && Rouse(worker)) return;
      }
    }
  }

  // If no worker sleeps now, the next that does will take the watch.
  static void AskForWatch(Coordinator& all) {
    std::atomic<Watch>& watch = all.data().watch;
    Watch seen = watch.load();
    if (seen == Watch::kOff && watch.compare_exchange_strong(seen, Watch::kWanted)) RouseOne(all);
  }

  static Job* Take(Worker& self) {
    worker_data& own = self.data();
    queue_type& shared = self.parent()->data().shared;
    if ((own.queue.empty() || ++own.turns % kTurnsPerSharedJob == 0) && !shared.empty()) {
      if (Job* job = shared.take_head()) return job;
    }
    Job* const job = own.queue.take_head();
    if (own.queue.empty()) own.overdue.store(false, std::memory_order_relaxed);
    return job;
  }

  // CAF's aggressive and moderate strategies.
  Job* Poll(Worker& self) {
    for (const poll_strategy& strategy : std::span(self.data().strategies).first(2)) {
      for (size_t i = 0; i < strategy.attempts; ++i) {
        Job* job = Take(self);
        if (job == nullptr && i % std::max<size_t>(strategy.steal_interval, 1) == 0)
          job = try_steal(&self);
        if (job != nullptr) return job;
        std::this_thread::sleep_for(strategy.sleep_duration);
      }
    }
    return nullptr;
  }

  // Null if the worker has woken to find nothing.
  static Job* Sleep(Worker& self) {
    worker_data& own = self.data();
    coordinator_data& common = self.parent()->data();
    own.rest.store(Rest::kAsleep);
    Job* stolen = nullptr;
    if (own.queue.empty() && common.shared.empty()) {
      if (Watch wanted = Watch::kWanted; common.watch.compare_exchange_strong(wanted, Watch::kOn)) {
        stolen = KeepWatch(self);
      } else {
        AwaitRousing(self, absl::InfiniteDuration());
      }
    }
    own.rest.store(Rest::kAwake);
    return stolen != nullptr ? stolen : Take(self);
  }

  static bool AwaitRousing(Worker& self, absl::Duration timeout) {
    while (self.data().rest.load() != Rest::kAwake) {
      if (!self.data().wakeups.Await(timeout)) return false;
    }
    return true;
  }

  // Watches until there is an overdue job, the worker is roused, or all has been quiet for a while.
  static Job* KeepWatch(Worker& self) {
    Coordinator& all = *self.parent();
    Rest asleep = Rest::kAsleep;
    self.data().rest.compare_exchange_strong(asleep, Rest::kWatching);
    Job* job = nullptr;
    for (int quiet = 0; job == nullptr && quiet < kQuietTicks; ++quiet) {
      if (AwaitRousing(self, all.data().tick)) break;
      for (size_t i = 0; job == nullptr && i < all.num_workers(); ++i) {
        worker_data& other = all.worker_by_id(i)->data();
        const bool overdue = other.overdue.exchange(true, std::memory_order_relaxed);
        if (!overdue || !other.queue.empty()) quiet = 0;
        if (overdue) job = other.queue.take_tail();
      }
    }
    all.data().watch.store(Watch::kOff);
    for (size_t i = 0; i < all.num_workers(); ++i) {
      if (all.worker_by_id(i)->data().queue.empty()) continue;
      // The caller either sleeps again and takes the watch, or rouses another worker for it.
      Watch off = Watch::kOff;
      all.data().watch.compare_exchange_strong(off, Watch::kWanted);
    }
    return job;
  }
};

// Ends the worker that runs it.
class StopWorker final : public Job {
 public:
  resume_result resume(caf::execution_unit* /*worker*/, size_t /*throughput*/) override {
    return shutdown_execution_unit;
  }
  void intrusive_ptr_add_ref_impl() override {}
  void intrusive_ptr_release_impl() override {}
};

// CAF starts the workers, then the clock's thread, and then a detached actor that prints. It cannot
// stop after a start that got only part of the way, so this class does.
class ActorScheduler final : public Policy::Coordinator {
 public:
  ActorScheduler(caf::actor_system& system, absl::Status* failure)
      : Policy::Coordinator(system), failure_(failure) {}

 private:
  void start() override {
    const caf::actor_id before_printer = system().latest_actor_id();
    try {
      Policy::Coordinator::start();
    } catch (const std::system_error& error) {
      if (failure_ == nullptr) throw;
      *failure_ = ThreadFailure("the actors' scheduler", error);
      has_clock_ = system().latest_actor_id() != before_printer;
      // The printer's thread was counted, and the system would wait for it to end.
      if (has_clock_) ForgetDetachedThread(system());
    }
  }

  void stop() override {
    if (has_clock_) return Policy::Coordinator::stop();
    StopWorker stop_worker;
    for (size_t i = 0; i < num_workers(); ++i) {
      if (worker_by_id(i)->get_thread().joinable()) Policy::central_enqueue(this, &stop_worker);
    }
    for (size_t i = 0; i < num_workers(); ++i) {
      if (std::thread& thread = worker_by_id(i)->get_thread(); thread.joinable()) thread.join();
    }
    for (size_t i = 0; i < num_workers(); ++i)
      Policy().foreach_resumable(worker_by_id(i), cleanup_and_release);
    Policy::foreach_central_resumable(this, cleanup_and_release);
  }

  absl::Status* const failure_;  // Only until the system has been constructed.
  bool has_clock_ = true;
};

}  // namespace

void YieldBeforeSleeping() { yield_wanted = true; }

caf::actor_system::module* MakeScheduler(caf::actor_system& system, absl::Status* failure) {
  return new ActorScheduler(system, failure);
}

}  // namespace chorus
