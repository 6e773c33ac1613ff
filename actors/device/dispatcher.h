#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "chorus/runtime/transfer/replica.h"

namespace chorus {

/// A device actor's state: it gives each job to its stream once that cannot hold the stream up.
///
/// Executions go in the order that they came. A job whose dependency is merely promised is parked
/// here meanwhile, holding no stream or staging slot.
class Dispatcher {
 public:
  /// `wake` has the owner call Resume(). It is called on any thread.
  Dispatcher(Replica& replica, std::function<void()> wake)
      : replica_(replica), wake_(std::move(wake)) {}

  void Submit(JobRef job);
  void Resume();

 private:
  using Milestone = std::pair<EventRef, Event::Stage>;

  /// What `job` must still wait for, if anything.
  Milestone Blocker(const Job& job) const;
  std::vector<JobRef>& Watch(const Milestone& milestone);
  void DispatchExecutions();

  Replica& replica_;
  const std::function<void()> wake_;
  std::deque<JobRef> executions_;
  std::map<Milestone, std::vector<JobRef>> parked_;
};

}  // namespace chorus
