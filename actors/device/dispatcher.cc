#include "chorus/actors/device/dispatcher.h"

#include <algorithm>

namespace chorus {

void Dispatcher::Submit(JobRef job) {
  if (job->lane == Lane::kCompute) {
    executions_.push_back(std::move(job));
    if (executions_.size() == 1) DispatchExecutions();
  } else if (const Milestone blocker = Blocker(*job); blocker.first != nullptr) {
    std::vector<JobRef>& waiting = Watch(blocker);
    if (waiting.size() == waiting.capacity())
      std::erase_if(waiting, [](const JobRef& old) { return old->claimed(); });
    waiting.push_back(std::move(job));
  } else if (job->lane != Lane::kNone) {
    replica_.stream(job->lane).Enqueue(std::move(job));
  } else if (job->Claim()) {
    job->End(job->InheritedFailure());
  }
}

void Dispatcher::Resume() {
  std::vector<JobRef> released;
  for (auto entry = parked_.begin(); entry != parked_.end();) {
    const auto& [event, stage] = entry->first;
    if (!event->reached(stage)) {
      ++entry;
      continue;
    }
    released.insert(released.end(), entry->second.begin(), entry->second.end());
    entry = parked_.erase(entry);
  }
  std::ranges::sort(released, {}, [](const JobRef& job) { return job->operation->number; });
  for (JobRef& job : released) Submit(std::move(job));
  DispatchExecutions();
}

Dispatcher::Milestone Dispatcher::Blocker(const Job& job) const {
  if (job.claimed()) return {};
  for (const auto& events :
       {std::span<const EventRef>(job.needs), std::span<const EventRef>(job.follows)}) {
    for (const EventRef& event : events) {
      if (job.lane == Lane::kNone) {
        if (!event->done()) return {event, Event::Stage::kDone};
      } else if (!replica_.stream(job.lane).CanFollow(*event)) {
        return {event, Event::Stage::kRecorded};
      }
    }
  }
  return {};
}

std::vector<JobRef>& Dispatcher::Watch(const Milestone& milestone) {
  const auto [entry, is_new] = parked_.try_emplace(milestone);
  if (is_new) milestone.first->When(milestone.second, wake_);
  return entry->second;
}

void Dispatcher::DispatchExecutions() {
  while (!executions_.empty()) {
    if (const Milestone blocker = Blocker(*executions_.front()); blocker.first != nullptr) {
      Watch(blocker);
      // Cancelling it frees those behind it too.
      Watch({executions_.front()->event, Event::Stage::kDone});
      return;
    }
    replica_.stream(Lane::kCompute).Enqueue(std::move(executions_.front()));
    executions_.pop_front();
  }
}

}  // namespace chorus
