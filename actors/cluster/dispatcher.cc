#include "chorus/actors/cluster/dispatcher.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "chorus/runtime/core/status.h"
#include "chorus/runtime/device/tracer.h"

namespace chorus::cluster {
namespace {

// Replicas repeat theirs three times as often.
constexpr auto kStallLifetime = std::chrono::milliseconds(300);
// For each feed, the workers have a limit of their own.
constexpr int64_t kMaxFeedTasks = 1 << 16;

bool Counted(const Task& task) { return task.stoppable && !task.feed; }

}  // namespace

Dispatcher::Dispatcher(const RuntimeOptions& options, std::vector<Link> links, Clock clock)
    : addresses_(options.workers),
      pace_after_(options.pace_after_requests),
      max_unfinished_(options.max_unfinished_requests),
      clock_(std::move(clock)),
      links_(std::move(links)) {}

void Dispatcher::Submit(Task task) {
  if (Counted(task) && unfinished_ >= max_unfinished_) {
    return task.reply->Fail(ResourceExhausted(
        unfinished_, " requests are unfinished, which is the limit; wait for some, or raise ",
        "max_unfinished_requests"));
  }
  if (task.feed && task.stoppable && feed_tasks_ >= kMaxFeedTasks) {
    return task.reply->Fail(ResourceExhausted(
        feed_tasks_, " requests are already waiting for the feeds; wait for their answers"));
  }
  if (task.feed) return StartNow(std::move(task));
  waiting_.push_back(Add(std::move(task)).id);
  StartWaiting();
}

void Dispatcher::StartNow(Task task) {
  Task& added = Add(std::move(task));
  Run(added, std::move(added.start));
}

Task& Dispatcher::Add(Task task) {
  unfinished_ += Counted(task) ? 1 : 0;
  feed_tasks_ += task.feed ? 1 : 0;
  clock_.set_alarm(task.caller.deadline);
  const uint64_t id = task.id = ++last_id_;
  return tasks_.emplace_hint(tasks_.end(), id, std::move(task))->second;
}

void Dispatcher::StartWaiting() {
  while (holder_ == 0 && !waiting_.empty()) {
    Task* const task = Find(waiting_.front());
    waiting_.pop_front();
    if (task != nullptr) Run(*task, std::move(task->start));
  }
}

void Dispatcher::Run(Task& task, std::function<absl::Status(Task&)> round) {
  task.started = true;
  task.status = round(task);
  if (task.parts.empty()) return Finish(task);
  if (task.holds_others) holder_ = task.id;
}

void Dispatcher::Send(Task& task, int worker, ServiceRequest request, uint64_t first_handle) {
  task.parts.push_back({.worker = worker});
  // A worker that has heard of a shutdown refuses the uploads and items that are still on their
  // way.
  const bool shutdown = std::holds_alternative<Shutdown>(request);
  const bool upload = std::holds_alternative<Upload>(request);
  Frame frame = Encode(Call{task.id, std::move(request), task.mode, first_handle, Tracer::Now()});
  // Nothing can depend on an upload until it has been answered.
  const bool bulk = upload && SizeOf(frame) > kSmallFrameBytes;
  const int lane = shutdown ? Link::kAfterAll : bulk ? kBulkLane : kCallLane;
  links_[worker].Send(lane, std::move(frame), task.id);
}

void Dispatcher::Send(Task& task, int worker, FeedRequest request) {
  task.parts.push_back({.worker = worker});
  links_[worker].Send(LaneOf(*task.feed),
                      Encode(FeedCall{task.id, *task.feed, task.caller.client, std::move(request)}),
                      task.id);
}

void Dispatcher::Post(int worker, ServiceRequest request) {
  links_[worker].Send(kCallLane, Encode(Call{++last_id_, std::move(request)}));
}

void Dispatcher::Post(int worker, FeedId feed, ClientId client, FeedRequest request) {
  links_[worker].Send(LaneOf(feed), Encode(FeedCall{0, feed, client, std::move(request)}));
}

Task* Dispatcher::Find(uint64_t id) {
  const auto found = tasks_.find(id);
  return found != tasks_.end() ? &found->second : nullptr;
}

Task::Part* Dispatcher::FindPart(uint64_t id, int worker) {
  Task* const task = Find(id);
  if (task == nullptr) return nullptr;
  const auto part = std::ranges::find(task->parts, worker, &Task::Part::worker);
  return part != task->parts.end() && !part->ended ? &*part : nullptr;
}

void Dispatcher::On(int worker, Accepted& accepted) {
  Task::Part* const part = FindPart(accepted.id, worker);
  if (part == nullptr) return;
  Task& task = *Find(accepted.id);
  part->accepted = true;
  part->answer = std::move(accepted.answer);
  if (accepted.on_feeds && !std::exchange(task.on_feeds, true)) ++on_feeds_;
  Advance(task);
}

void Dispatcher::On(int worker, Ended& ended) {
  Task::Part* const part = FindPart(ended.id, worker);
  if (part == nullptr) return;
  if (!part->accepted) part->answer = std::move(ended.answer);
  EndPart(*Find(ended.id), *part, std::move(ended.status));
  StartWaiting();
}

void Dispatcher::On(int /*worker*/, Stuck& stuck) {
  if (Task* const task = Find(stuck.id); task != nullptr && task->started && !stuck.cause.ok())
    Abort(*task, stuck.cause);
}

void Dispatcher::On(int /*worker*/, PeerNotice& notice) {
  Task* const task = Find(notice.launch);
  if (task == nullptr || notice.to < 0) return;
  if (notice.kind == PeerNotice::kStall) task->stalls[notice.from] = {now(), notice};
  const Link& link = links_[notice.to % worker_count()];
  link.Send(kControlLane, Encode(ToWorker(std::move(notice))));
}

void Dispatcher::OnRecalled(int worker, uint64_t id) {
  if (Task::Part* const part = FindPart(id, worker))
    EndPart(*Find(id), *part, Find(id)->abort_cause);
  StartWaiting();
}

void Dispatcher::OnLost(int worker, const absl::Status& cause) {
  links_[worker] = {};
  std::vector<uint64_t> ids;
  for (auto& [id, task] : tasks_) {
    ids.push_back(id);
    for (Task::Part& part : task.parts) {
      if (part.worker != worker) continue;
      part.lost = true;
      // The next round would be missing a worker.
      if (task.next_round) Abort(task, cause);
    }
  }
  for (auto id = ids.rbegin(); id != ids.rend(); ++id) {
    if (Task::Part* const part = FindPart(*id, worker)) EndPart(*Find(*id), *part, cause);
  }
  StartWaiting();
}

void Dispatcher::EndPart(Task& task, Task::Part& part, absl::Status status) {
  part.ended = true;
  part.status = std::move(status);
  if (!task.tolerant && !part.status.ok()) {
    task.status.Update(part.status);
    // What fails after its acceptance is carried by the handles, whichever worker is first.
    Abort(task, part.status, task.early && part.accepted);
  }
  Advance(task);
}

void Dispatcher::Abort(Task& task, const absl::Status& cause, bool after_acceptance) {
  after_acceptance |= task.committed;
  if (!task.abort_cause.ok() && (after_acceptance || !task.abort_deferred)) return;
  task.abort_cause.Update(cause);
  task.abort_deferred = after_acceptance;
  const Frame abort =
      Encode(cluster::Abort{task.id, task.feed, task.abort_cause, after_acceptance});
  for (const Task::Part& part : task.parts) {
    if (part.ended) continue;
    after_acceptance ? links_[part.worker].Send(kCallLane, abort)
                     : links_[part.worker].Recall(task.id, kControlLane, abort);
  }
}

void Dispatcher::ForEach(absl::FunctionRef<void(Task&)> visit) {
  for (auto& [id, task] : tasks_) visit(task);
}

// Newest first, so that work behind an aborted task does not start in its place.
void Dispatcher::AbortWhere(absl::FunctionRef<bool(Task&)> chosen, const absl::Status& cause) {
  std::vector<Task*> victims;
  for (auto& [id, task] : tasks_) {
    if (chosen(task) && task.stoppable) victims.push_back(&task);
  }
  for (auto task = victims.rbegin(); task != victims.rend(); ++task) {
    if ((*task)->started) {
      Abort(**task, cause);
    } else {
      (*task)->status = cause;
      Finish(**task);
    }
  }
}

void Dispatcher::ApplyDeadlines() {
  const TimePoint time = now();
  TimePoint next = kNever;
  for (auto& [id, task] : tasks_) {
    if (task.caller.deadline > time) next = std::min(next, task.caller.deadline);
    if (!task.feed || task.caller.deadline > time) continue;
    Abort(task, DeadlineExceeded("the timeout passed while waiting for the ",
                                 task.feed->infeed ? "infeed" : "outfeed", " of replica ",
                                 task.feed->index * worker_count() + task.parts[0].worker));
  }
  clock_.set_alarm(next);
  const std::string waits = DescribeWaits();
  // The workers time a rehearsal themselves, so that its round trip does not get it refused.
  AbortWhere(
      [&](Task& task) { return task.caller.deadline <= time && task.mode != CallMode::kRehearsal; },
      DeadlineExceeded("the timeout has passed", waits.empty() ? "" : ": ", waits));
}

std::string Dispatcher::DescribeWaits() const {
  std::set<std::string> waits;
  const TimePoint recent = now() - kStallLifetime;
  for (auto entry = tasks_.begin(); entry != tasks_.end() && waits.empty(); ++entry) {
    const std::map<int, Task::Stall>& stalls = entry->second.stalls;
    for (const auto& [replica, stall] : stalls) {
      if (stall.time < recent) continue;
      std::vector<int> missing = stall.notice.group;
      std::erase_if(missing, [&](int member) {
        const auto other = stalls.find(member);
        return other != stalls.end() && other->second.time >= recent &&
               other->second.notice.text == stall.notice.text;
      });
      if (missing.empty()) missing = {stall.notice.to};
      waits.insert(Cat(stall.notice.text, " is waiting for replica",
                       missing.size() > 1 ? "s " : " ", absl::StrJoin(missing, ", ")));
    }
  }
  return absl::StrJoin(waits, "; ");
}

void Dispatcher::Advance(Task& task) {
  if (task.early && task.reply != nullptr && !task.paced &&
      std::ranges::all_of(task.parts, &Task::Part::accepted)) {
    // Work that waits on a feed may need this very client to go on, so nothing is paced behind it.
    task.paced = unfinished_ > pace_after_ && on_feeds_ == 0;
    if (!task.paced) Answer(task);
  }
  if (!std::ranges::all_of(task.parts, &Task::Part::ended)) return;
  if (holder_ == task.id) holder_ = 0;
  if (task.next_round) task.status.Update(task.abort_cause);
  if (!task.next_round || !task.status.ok()) return Finish(task);
  task.holds_others = false;
  task.earlier = std::move(std::exchange(task.parts, {})[0].answer);
  clock_.set_alarm(task.caller.deadline);
  Run(task, std::exchange(task.next_round, nullptr));
}

void Dispatcher::Finish(Task& task) {
  unfinished_ -= Counted(task) ? 1 : 0;
  feed_tasks_ -= task.feed ? 1 : 0;
  on_feeds_ -= task.on_feeds ? 1 : 0;
  if (task.on_end) task.on_end(task);
  if (task.reply != nullptr) {
    if (task.status.ok() || task.paced) {
      Answer(task);
    } else {
      Undo(task);
      task.reply->Fail(task.status);
    }
  }
  tasks_.erase(uint64_t{task.id});
}

void Dispatcher::Answer(Task& task) {
  const auto first = [&] {
    return task.parts.empty()
               ? Done()
               : std::visit([](auto& value) -> ReplyValue { return std::move(value); },
                            task.parts[0].answer);
  };
  absl::StatusOr<ReplyValue> value = task.conclude ? task.conclude(task) : first();
  const ReplyPtr reply = std::move(task.reply);
  if (value.ok()) return reply->Send(*std::move(value));
  Undo(task);
  reply->Fail(value.status());
}

// What the workers have made for a request that fails is nobody's.
void Dispatcher::Undo(const Task& task) {
  if (task.mode == CallMode::kRehearsal) return;
  for (const Task::Part& part : task.parts) {
    if (part.lost) continue;
    if (const auto* program = std::get_if<Program>(&part.answer)) {
      Post(part.worker, Unload{program->id});
    } else if (std::vector<Handle> made = HandlesIn(part.answer); !made.empty()) {
      Post(part.worker, Release{std::move(made)});
    }
  }
}

void Dispatcher::Abandon(const absl::Status& cause) {
  for (auto& [id, task] : tasks_) {
    if (task.reply != nullptr) task.reply->Fail(cause);
  }
  tasks_.clear();
}

}  // namespace chorus::cluster
