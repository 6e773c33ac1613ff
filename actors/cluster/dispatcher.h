#pragma once

#include <absl/functional/function_ref.h>

#include <deque>
#include <map>

#include "chorus/actors/cluster/link.h"
#include "chorus/actors/cluster/task.h"
#include "chorus/actors/options.h"

namespace chorus::cluster {

/// Runs a cluster's tasks: starts them in one order, gathers the workers' parts into one answer,
/// and stops every part when one fails, is cancelled or loses its worker.
class Dispatcher {
 public:
  struct Clock {
    std::function<TimePoint()> now;
    /// Has ApplyDeadlines() called by then.
    std::function<void(TimePoint)> set_alarm;
  };

  Dispatcher(const RuntimeOptions& options, std::vector<Link> links, Clock clock);

  int worker_count() const { return static_cast<int>(links_.size()); }
  const std::string& address(int worker) const { return addresses_[worker]; }
  Link& link(int worker) { return links_[worker]; }
  int64_t unfinished() const { return unfinished_; }
  bool idle() const { return tasks_.empty(); }
  TimePoint now() const { return clock_.now(); }

  /// A task for a feed starts at once. Any other waits for those before it.
  void Submit(Task task);
  void StartNow(Task task);
  /// For a task's `start` or `next_round`: adds a part.
  void Send(Task& task, int worker, ServiceRequest request, uint64_t first_handle = 0);
  void Send(Task& task, int worker, FeedRequest request);
  /// Sends a request, in order, and ignores its answer.
  void Post(int worker, ServiceRequest request);
  void Post(int worker, FeedId feed, ClientId client, FeedRequest request);

  void On(int worker, Accepted& accepted);
  void On(int worker, Ended& ended);
  void On(int worker, Stuck& stuck);
  void On(int worker, PeerNotice& notice);
  /// Its part never reached the worker.
  void OnRecalled(int worker, uint64_t id);
  /// Fails the worker's parts.
  void OnLost(int worker, const absl::Status& cause);

  void ForEach(absl::FunctionRef<void(Task&)> visit);
  void AbortWhere(absl::FunctionRef<bool(Task&)> chosen, const absl::Status& cause);
  void ApplyDeadlines();
  /// Answers everything now.
  void Abandon(const absl::Status& cause);

 private:
  Task& Add(Task task);
  Task* Find(uint64_t id);
  Task::Part* FindPart(uint64_t id, int worker);
  void StartWaiting();
  void Run(Task& task, std::function<absl::Status(Task&)> round);
  void Abort(Task& task, const absl::Status& cause, bool after_acceptance = false);
  void EndPart(Task& task, Task::Part& part, absl::Status status);
  void Advance(Task& task);
  void Finish(Task& task);
  void Answer(Task& task);
  void Undo(const Task& task);
  std::string DescribeWaits() const;

  const std::vector<std::string> addresses_;
  const int64_t pace_after_;
  const int64_t max_unfinished_;
  const Clock clock_;
  std::vector<Link> links_;
  std::map<uint64_t, Task> tasks_;
  uint64_t last_id_ = 0;
  std::deque<uint64_t> waiting_;
  /// The task that those waiting are held up by, or 0.
  uint64_t holder_ = 0;
  int64_t unfinished_ = 0;
  int64_t feed_tasks_ = 0;
  int64_t on_feeds_ = 0;
};

}  // namespace chorus::cluster
